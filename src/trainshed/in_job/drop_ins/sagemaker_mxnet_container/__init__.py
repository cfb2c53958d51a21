"""Trainshed's replacement for the helpers of SageMaker's MXNet image."""
