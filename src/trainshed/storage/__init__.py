"""Moving and keeping data: S3's client, archives, snapshots of code, and checkpoints."""
