"""Data that lies elsewhere: S3, and this machine's cache of it."""
