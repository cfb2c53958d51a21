"""`hvd.Compression` for PyTorch's tensors."""

import torch

from horovod.common.compression import Compressor, compressions

__all__ = ["Compression", "Compressor"]

Compression = compressions(torch.is_floating_point, torch.Tensor.to, torch.float16)
