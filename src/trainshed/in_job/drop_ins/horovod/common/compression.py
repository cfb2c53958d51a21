"""`Compression`, for any framework that can say how it casts."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any, Callable


class Compressor:
    """Changes nothing. A subclass of the user's may override both methods, also as static ones."""

    @staticmethod
    def compress(tensor: Any) -> tuple[Any, Any]:
        return tensor, None

    @staticmethod
    def decompress(tensor: Any, ctx: Any) -> Any:
        return tensor


def compressions(is_float: Callable[[Any], bool], cast: Callable[[Any, Any], Any], half: Any) -> SimpleNamespace:
    class FP16Compressor(Compressor):
        @staticmethod
        def compress(tensor: Any) -> tuple[Any, Any]:
            return cast(tensor, half) if is_float(tensor) else tensor, tensor.dtype

        @staticmethod
        def decompress(tensor: Any, ctx: Any) -> Any:
            return cast(tensor, ctx)

    return SimpleNamespace(none=Compressor, fp16=FP16Compressor)
