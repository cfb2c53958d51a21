"""What each kind of job finds on its hosts, and what it leaves there. No I/O."""
