"""`gc`: what takes room on the disk, and giving back what has lain unused. It reaches as far as the embedded S3."""
