"""How a channel's data reaches a host."""
