"""S3: an embedded one on disk, or the way to a real one."""
