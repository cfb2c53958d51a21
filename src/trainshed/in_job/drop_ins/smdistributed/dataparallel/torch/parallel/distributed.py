"""PyTorch's own wrapper, with the older API's arguments."""

from __future__ import annotations

from typing import Any

import torch

from smdistributed.dataparallel.torch.distributed import init_process_group


class DistributedDataParallel(torch.nn.parallel.DistributedDataParallel):
    def __init__(
        self,
        module: Any,
        device_ids: Any = None,
        output_device: Any = None,
        broadcast_buffers: bool = True,
        process_group: Any = None,
        bucket_cap_mb: float | None = None,
        **options: Any,
    ) -> None:
        """The device is the module's own. A parameter that some rank did not use counts as zero there."""
        init_process_group()
        options.setdefault("find_unused_parameters", True)
        if not broadcast_buffers:  # newer releases warn at the mere mention of it
            options["broadcast_buffers"] = False
        super().__init__(module, bucket_cap_mb=bucket_cap_mb or 25, **options)
