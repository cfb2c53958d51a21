"""SageMaker's data-parallel API for PyTorch: the `smddp` backend, and the older modules that came before it."""
