"""Reads one rank's share of the seven channels that prepare.py writes."""

from __future__ import annotations

import json
import math
from pathlib import Path

import tensorflow as tf

VOID = 255


class DatasetLoader:
    """Unbatched pairs of an image (float32, 0 to 1) and its labels (uint8), at the size of the first training image.

    If that image is taller than `max_height`, the size is scaled down to that height.

    A label of `num_classes` or more is void. All shards of a split are equally long, so that ranks take equally many
    steps. The images that fill up a short shard are labelled void throughout, so that none counts twice.
    """

    def __init__(self, base_path: Path, num_shards: int = 1, shard_id: int = 0, max_height: int | None = None) -> None:
        if max_height is not None and max_height < 1:
            raise ValueError(f"max_height must be 1 or more, not {max_height}.")
        self.base_path, self.num_shards, self.shard_id = Path(base_path), num_shards, shard_id
        self.class_dict = json.loads((self.base_path / "report" / "class_dict.json").read_text())
        self.num_classes = len(self.class_dict)
        first_image, _ = self._files("train")[0]
        height, width, _ = tf.io.decode_png(tf.io.read_file(first_image)).shape
        self.img_height = min(height, max_height or height)
        self.img_width = math.ceil(width * self.img_height / height)

    @property
    def train(self) -> tf.data.Dataset:
        return self._shard("train")

    @property
    def val(self) -> tf.data.Dataset:
        return self._shard("val")

    @property
    def test(self) -> tf.data.Dataset:
        return self._shard("test")

    def _files(self, split: str) -> list[tuple[str, str]]:
        images = sorted((self.base_path / split).glob("*.png"))
        if not images:
            raise FileNotFoundError(f"{self.base_path / split} holds no PNG images. Make the channels with prepare.py.")
        labels = [self.base_path / f"{split}_labels" / f"{image.stem}_L.png" for image in images]
        for path in labels:
            if not path.is_file():
                raise FileNotFoundError(f"{path} is missing. Make the channels with prepare.py.")
        return [(str(image), str(label)) for image, label in zip(images, labels)]

    def _shard(self, split: str) -> tf.data.Dataset:
        # Dealt out in turn: neighbouring files are frames of one drive, and every rank should see every drive.
        files = self._files(split)
        places = range(self.shard_id, math.ceil(len(files) / self.num_shards) * self.num_shards, self.num_shards)
        images, labels = zip(*(files[place % len(files)] for place in places))
        fillers = [place >= len(files) for place in places]
        return tf.data.Dataset.from_tensor_slices((list(images), list(labels), fillers)).map(self._pair)

    def _pair(self, image_file: tf.Tensor, label_file: tf.Tensor, filler: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """A scaled-down pixel has the mean colour of the area that it covers, and the label at that area's centre."""
        means = self._read(image_file, channels=3, scaling="area")
        image = tf.floor(means + 0.4) / 255  # 3x3 means then have the very values that Pillow's `reduce(3)` gives
        labels = self._read(label_file, channels=1, scaling="nearest")[..., 0]
        return image, tf.where(filler, tf.constant(VOID, tf.uint8), labels)

    def _read(self, file: tf.Tensor, channels: int, scaling: str) -> tf.Tensor:
        pixels = tf.io.decode_png(tf.io.read_file(file), channels=channels)
        return tf.image.resize(pixels, (self.img_height, self.img_width), method=scaling)
