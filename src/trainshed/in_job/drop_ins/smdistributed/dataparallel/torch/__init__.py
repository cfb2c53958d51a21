"""The API for PyTorch: the `smddp` backend, and the older modules that came before it."""
