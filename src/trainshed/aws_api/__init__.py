"""The server of AWS's wire protocols, and the embedded S3. `control` starts and stops it."""
