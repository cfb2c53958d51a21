"""The Python API: a job spec in, a job handle out."""
