"""Where checkpoints are published: a folder, or a prefix in S3."""
