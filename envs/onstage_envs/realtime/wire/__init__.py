"""The wire protocol, for a microcontroller on a serial line or a socket."""
