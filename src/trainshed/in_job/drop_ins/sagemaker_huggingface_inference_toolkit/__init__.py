"""Trainshed's replacement for the modules of Hugging Face's inference toolkit that handlers import."""
