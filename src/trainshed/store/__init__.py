"""The job store: SQLite for what is asked about, and files for logs and artifacts."""
