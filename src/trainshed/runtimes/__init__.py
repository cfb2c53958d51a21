"""Python environments for jobs: built once with uv, cached, and never changed by a job."""
