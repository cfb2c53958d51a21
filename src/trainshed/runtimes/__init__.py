"""What the processes of jobs and models run in: environments that are built once, cached, and never changed by use."""
