"""Tables that are spread over several replay servers."""
