"""What Hugging Face's default handlers are made of: loading a `pipeline`, and its inputs and outputs as bodies."""
