"""Searching for hyperparameters: many jobs from one spec, run by a process that outlives whoever asked."""
