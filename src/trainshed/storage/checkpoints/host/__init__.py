"""Surveying one host's checkpoint folder, on the machine that holds it, and copying files out of it."""
