"""The machine: paths, files, locks, processes, sockets, HTTP serving and Linux's system calls."""
