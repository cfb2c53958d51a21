"""Trainshed's code in the job's own interpreter. It needs only Python 3.8, and imports nothing from `trainshed`."""
