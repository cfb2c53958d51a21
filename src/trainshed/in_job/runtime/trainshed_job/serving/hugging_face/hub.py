"""The model of the Hugging Face Hub that the variables name. Its files go into the hub client's own cache."""

from __future__ import annotations

import importlib.util
import os
from contextlib import suppress
from typing import NamedTuple

_OTHER_FRAMEWORKS = ["flax_model*", "rust_model*", "*onnx*", "*openvino*", "coreml/*", "*.mlmodel", "*.tflite"]


class HubModel(NamedTuple):
    """One revision of a model's repository."""

    name: str
    revision: str | None

    def download(self) -> str:
        """The folder of the repository's files, with its weights in one format only."""
        import huggingface_hub

        ignored = list(_OTHER_FRAMEWORKS)
        if importlib.util.find_spec("torch"):
            ignored.append("tf_model*")
            if self._has_safetensors():
                ignored.append("pytorch_model*")
        return huggingface_hub.snapshot_download(self.name, revision=self.revision, ignore_patterns=ignored)

    def _has_safetensors(self) -> bool:
        """Whether transformers will find weights in that format, which it prefers. Offline, the cache tells."""
        import huggingface_hub

        for name in ("model.safetensors", "model.safetensors.index.json"):
            with suppress(OSError, huggingface_hub.utils.EntryNotFoundError):
                huggingface_hub.hf_hub_download(self.name, name, revision=self.revision)
                return True
        return False


def named_model() -> HubModel | None:
    """The model that the user has named for serving, if any. The server passes HF_MODEL_ID on under another name."""
    name = os.environ.get("TRAINSHED_HUB_MODEL")
    return HubModel(name, os.environ.get("TRAINSHED_HUB_REVISION") or None) if name else None


def adopt_token() -> None:
    """Give SageMaker's HF_API_TOKEN the names under which the hub's client looks for a token, old and new."""
    token = os.environ.get("HF_API_TOKEN")
    if token:
        os.environ.update(HF_TOKEN=token, HUGGING_FACE_HUB_TOKEN=token)
