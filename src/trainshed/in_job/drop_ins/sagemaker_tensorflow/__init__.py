"""Trainshed's replacement for AWS's `sagemaker-tensorflow`, whose only feature is `PipeModeDataset`."""

from sagemaker_tensorflow.pipemode import PipeModeDataset, PipeModeDatasetException

__all__ = ["PipeModeDataset", "PipeModeDatasetException"]
