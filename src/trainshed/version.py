"""Apart from the package itself, which no lower layer may import."""

__version__ = "0.2.0"
