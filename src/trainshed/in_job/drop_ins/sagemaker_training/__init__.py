"""Trainshed's replacement for the parts of SageMaker's training toolkit that scripts import."""

from sagemaker_training import content_types, encoders, environment

__all__ = ["content_types", "encoders", "environment"]
