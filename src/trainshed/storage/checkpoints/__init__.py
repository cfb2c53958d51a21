"""Keeping what hosts put in /opt/ml/checkpoints, and giving it to the hosts of the next attempt.

`host` surveys one host's folder and copies files out of it. `rules` decide which of the surveyed changes make a
whole state. `places` store such a state in one step. `mirror` takes them in turn.
"""
