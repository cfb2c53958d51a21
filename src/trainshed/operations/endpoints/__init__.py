"""Running the endpoints that the store describes, each in a process of its own, and passing requests to them."""
