"""Trainshed's replacement for `sagemaker-containers`, which is the training toolkit under its older name."""

from sagemaker_training.environment import Environment

training_env = Environment
