"""Trainshed's replacement for SageMaker's distributed library. Only its data-parallel half is offered."""
