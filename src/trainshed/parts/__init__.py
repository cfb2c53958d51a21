"""Independent parts: files, environments, the sandbox, processes, the store and strategies."""
