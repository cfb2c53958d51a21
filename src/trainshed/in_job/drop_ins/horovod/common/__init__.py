"""The code that Horovod's TensorFlow, PyTorch and MXNet packages share."""
