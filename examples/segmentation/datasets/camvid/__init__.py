"""The CamVid road scenes."""
