"""Reading and writing S3, and this machine's cache of downloads."""
