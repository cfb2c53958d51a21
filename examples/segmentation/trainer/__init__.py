"""Data-parallel training of a segmentation model."""
