"""Horovod's `Compression`, for any framework that can say how it casts."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any, Callable


class Compressor:
    """The compressor that changes nothing. A user's subclass may override both methods, also as static ones."""

    @staticmethod
    def compress(tensor: Any) -> tuple[Any, Any]:
        """The tensor to send, and the context that `decompress` needs to restore it."""
        return tensor, None

    @staticmethod
    def decompress(tensor: Any, ctx: Any) -> Any:
        return tensor


def compressions(is_float: Callable[[Any], bool], cast: Callable[[Any, Any], Any], half: Any) -> SimpleNamespace:
    """A framework's `Compression.none` and `Compression.fp16`. `half` is its type of 16-bit floats."""

    class FP16Compressor(Compressor):
        """Sends floats as half floats, and other tensors as they are."""

        @staticmethod
        def compress(tensor: Any) -> tuple[Any, Any]:
            compressed = cast(tensor, half) if is_float(tensor) else tensor
            return compressed, tensor.dtype

        @staticmethod
        def decompress(tensor: Any, ctx: Any) -> Any:
            return cast(tensor, ctx)

    return SimpleNamespace(none=Compressor, fp16=FP16Compressor)
