"""`sagemaker_training.environment`, under its older names."""

from sagemaker_training.environment import *  # noqa: F403
from sagemaker_training.environment import Environment

TrainingEnv = Environment
