"""Trainshed's stand-in for the toolkit under its older name."""

from sagemaker_training.environment import Environment

training_env = Environment
