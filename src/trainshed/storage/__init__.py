"""Keeping what jobs save."""
