"""The machine: paths, files, locks, processes, sockets and Linux's system calls."""
