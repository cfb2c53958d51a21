"""Finding the cause of a failure, and a hint at its cure, from how a process ended."""
