"""Keeping what hosts put in /opt/ml/checkpoints, and giving it to those of the next attempt."""
