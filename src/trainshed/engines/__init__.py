"""An engine reserves hosts and starts their agents. It never learns what they run."""
