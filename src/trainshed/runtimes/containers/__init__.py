"""The runtime that is an OCI image. Only jobs and models that have an image load this package."""
