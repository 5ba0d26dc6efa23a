"""Networks, their optimizer and their export."""
