"""Trainshed's stand-in for the helpers of SageMaker's MXNet image."""
