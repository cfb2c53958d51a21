"""Audio files as a pipeline's input, on a machine that lacks the `ffmpeg` with which transformers decodes them."""

from __future__ import annotations

import io
import shutil
from typing import Any

from trainshed_job.serving.messages import RefusalError


def readable(inputs: Any, pipeline: Any) -> Any:
    """The inputs in a form that the pipeline can read here: as they are, or an audio file as its samples."""
    rate = getattr(getattr(pipeline, "feature_extractor", None), "sampling_rate", None)
    if not isinstance(inputs, bytes) or not rate or shutil.which("ffmpeg"):
        return inputs
    return _samples(inputs, rate)


def _samples(content: bytes, wanted_rate: int) -> Any:
    """One channel of 32-bit floats. AWS's image holds these packages, so they are added at their first import."""
    try:
        import soundfile
    except (ImportError, OSError) as error:
        raise RefusalError(f"Audio needs ffmpeg on this machine, since soundfile cannot be had: {error}") from None

    try:
        channels, rate = soundfile.read(io.BytesIO(content), dtype="float32", always_2d=True)
    except RuntimeError:
        raise RefusalError(
            "The body is not a WAV, FLAC, Ogg or MP3 file. For other formats of audio, install ffmpeg on this machine."
        ) from None
    samples = channels.mean(axis=1)
    if rate == wanted_rate:
        return samples
    import scipy.signal

    return scipy.signal.resample_poly(samples, wanted_rate, rate).astype("float32")
