"""Turn SegNet's copy of CamVid into the job's seven channels. Needs only the standard library."""

from __future__ import annotations

import argparse
import json
import shutil
import struct
from pathlib import Path

SPLITS = ("train", "val", "test")
PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
EIGHT_BIT_GREY = (8, 0)

# In the order of their labels, with colours for drawing. Label 11 is void, which is no class.
CLASSES = {
    "sky": (128, 128, 128),
    "building": (128, 0, 0),
    "pole": (192, 192, 128),
    "road": (128, 64, 128),
    "pavement": (0, 0, 192),
    "tree": (128, 128, 0),
    "sign": (192, 128, 128),
    "fence": (64, 64, 128),
    "car": (64, 0, 128),
    "pedestrian": (64, 64, 0),
    "bicyclist": (0, 128, 192),
}


class LayoutError(Exception):
    """The source is not what SegNet's authors publish, or the output would destroy something."""


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="the CamVid folder, or the folder that holds it")
    parser.add_argument("--output", type=Path, default=Path(__file__).parent / "data", help="default: %(default)s")
    return parser.parse_args()


def find_camvid(source: Path) -> Path:
    if not source.is_dir():
        raise LayoutError(f"{source} is not a folder. Give the CamVid folder, unpacked if it came as an archive.")
    root = source / "CamVid" if (source / "CamVid").is_dir() else source
    missing = [name for split in SPLITS for name in (split, f"{split}annot") if not (root / name).is_dir()]
    if missing:
        raise LayoutError(f"{root} lacks the folders {', '.join(missing)}. It should be SegNet's copy of CamVid.")
    return root


def png_header(file: Path) -> tuple[tuple[int, int], tuple[int, int]]:
    """The width and height, and the bit depth and colour type."""
    with file.open("rb") as stream:
        header = stream.read(26)
    if len(header) < 26 or not header.startswith(PNG_SIGNATURE):
        raise LayoutError(f"{file} is not a PNG file.")
    return struct.unpack(">II", header[16:24]), (header[24], header[25])


def check_pair(image: Path, labels: Path) -> None:
    if not labels.is_file():
        raise LayoutError(f"{image} has no labels: {labels} is missing.")
    (image_size, _), (labels_size, encoding) = png_header(image), png_header(labels)
    if encoding != EIGHT_BIT_GREY:
        raise LayoutError(f"{labels} should hold class numbers as 8-bit grey. Colour labels are another CamVid.")
    if image_size != labels_size:
        raise LayoutError(f"{image} has the size {image_size}, but its labels have {labels_size}.")


def find_pairs(root: Path, split: str) -> list[tuple[Path, Path]]:
    pairs = [(image, root / f"{split}annot" / image.name) for image in sorted((root / split).glob("*.png"))]
    if not pairs:
        raise LayoutError(f"{root / split} holds no PNG images.")
    for pair in pairs:
        check_pair(*pair)
    return pairs


def check_output(output: Path) -> None:
    """Images left from another source would slip into the splits unseen."""
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise LayoutError(f"{output} is not an empty folder. Remove it, or choose another --output.")


def write_split(pairs: list[tuple[Path, Path]], output: Path, split: str) -> None:
    (output / split).mkdir(parents=True)
    (output / f"{split}_labels").mkdir()
    for image, labels in pairs:
        shutil.copyfile(image, output / split / image.name)
        shutil.copyfile(labels, output / f"{split}_labels" / f"{image.stem}_L.png")
    print(f"{output / split}: {len(pairs)} images")


def write_classes(report: Path) -> None:
    report.mkdir()
    classes = {index: {"name": name, "rgb": colour} for index, (name, colour) in enumerate(CLASSES.items())}
    (report / "class_dict.json").write_text(json.dumps(classes))


def prepare(source: Path, output: Path) -> None:
    root = find_camvid(source)
    splits = {split: find_pairs(root, split) for split in SPLITS}
    check_output(output)
    for split, pairs in splits.items():
        write_split(pairs, output, split)
    write_classes(output / "report")


def main() -> None:
    args = parse_args()
    try:
        prepare(args.source, args.output)
    except (LayoutError, OSError) as error:
        raise SystemExit(f"Error: {error}") from None


if __name__ == "__main__":
    main()
