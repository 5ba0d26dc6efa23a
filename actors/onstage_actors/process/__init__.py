"""Starting actors, watching them and ending them."""
