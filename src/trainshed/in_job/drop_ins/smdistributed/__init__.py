"""Trainshed's stand-in for SageMaker's distributed library. Only its data-parallel half is offered."""
