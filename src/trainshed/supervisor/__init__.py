"""One detached process per job. It alone decides how the job ends."""
