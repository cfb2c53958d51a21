"""The agent runs one `HostPlan` on one host. It reads commands on stdin and writes events on stdout."""
