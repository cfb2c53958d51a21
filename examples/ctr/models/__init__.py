"""The package in which Hetu's script looks for its data."""
