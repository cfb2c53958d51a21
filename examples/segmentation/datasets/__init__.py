"""Loaders for segmentation data."""
