"""For each framework, the Pythons and the companions that go with its releases."""

from msgspec import Struct

Release = tuple[int, ...]


class Era(Struct, frozen=True):
    """A span of a framework's releases that go with the same Pythons and packages."""

    pythons: tuple[int, int]  # Python 3.x to 3.y
    date: str | None = None  # other packages are taken as they were on this day, and otherwise as they are now
    versions: dict[str, str] = {}  # of companions, unless the job's requirements name them


# Each era lasts from its release to the next one's. A date lies before the releases of NumPy, protobuf, Keras and
# setuptools that broke the era's frameworks.
TENSORFLOW: dict[Release, Era] = {
    (1,): Era((7, 7), "2021-01-15"),
    (2, 2): Era((7, 8), "2021-01-15"),
    (2, 4): Era((7, 8), "2021-10-31"),
    (2, 5): Era((7, 9), "2021-10-31"),
    (2, 7): Era((7, 9), "2022-04-30"),
    (2, 8): Era((7, 10), "2022-04-30"),
    (2, 9): Era((7, 10), "2022-12-16"),
    (2, 12): Era((8, 11), "2023-08-31"),
    (2, 14): Era((9, 11)),
    (2, 16): Era((9, 12)),
    (2, 20): Era((9, 13)),
    (2, 21): Era((10, 13)),
}
PYTORCH: dict[Release, Era] = {
    (0,): Era((7, 7), "2020-06-01"),
    (1, 4): Era((7, 8), "2020-12-31"),
    (1, 8): Era((7, 9), "2021-12-01"),
    (1, 11): Era((7, 10), "2022-12-16"),
    (2,): Era((8, 11), "2023-08-31"),
    (2, 1): Era((8, 11)),
    (2, 2): Era((8, 12)),
    (2, 5): Era((9, 12)),
    (2, 6): Era((9, 13)),
    (2, 9): Era((10, 14)),
}
SKLEARN: dict[Release, Era] = {
    (0,): Era((7, 7), "2020-01-15"),
    (0, 22): Era((7, 8), "2020-10-31"),
    (0, 24): Era((7, 9), "2021-12-31"),
    (1, 1): Era((8, 10), "2022-12-16"),
    (1, 2): Era((8, 11), "2023-03-31"),
    (1, 3): Era((8, 11)),
    (1, 4): Era((9, 12)),
    (1, 6): Era((9, 13)),
    (1, 7): Era((10, 13)),
    (1, 8): Era((11, 14)),
}
XGBOOST: dict[Release, Era] = {
    (0,): Era((7, 8), "2020-01-15"),
    (1,): Era((7, 8), "2020-10-31"),
    (1, 3): Era((7, 9), "2021-12-31"),
    (1, 6): Era((8, 11), "2023-03-31"),
    (2,): Era((8, 12), "2024-06-01"),  # today's pyarrow needs NumPy 2, and does not declare it
    (2, 1): Era((8, 13)),
    (3,): Era((10, 14)),
}
MXNET: dict[Release, Era] = {
    (1,): Era((7, 7), "2020-01-15"),
    (1, 6): Era((7, 8), "2020-12-31"),
    (1, 9): Era((8, 11)),
}
# The packages that must match a framework's release and do not declare it: what each stands for, from a release on.
MATCHED: dict[tuple[str, str], dict[Release, str]] = {
    ("mxnet", "keras"): {(0,): "keras-mxnet"},
    ("tensorflow", "keras"): {(0,): "keras<2.3", (1, 15): "keras<2.4", (2, 2): "keras<2.5", (2, 6): "keras"},
    ("tensorflow", "tensorflow-io"): {
        (2, 6): "tensorflow-io==0.21.0",
        (2, 7): "tensorflow-io==0.23.1",
        (2, 8): "tensorflow-io==0.25.0",
        (2, 9): "tensorflow-io==0.26.0",
        (2, 10): "tensorflow-io==0.27.0",
        (2, 11): "tensorflow-io==0.31.0",
        (2, 12): "tensorflow-io==0.32.0",
        (2, 13): "tensorflow-io==0.34.0",  # also for 2.14, since 0.35 aborts at the exit once it has used S3
        (2, 15): "tensorflow-io==0.36.0",
        (2, 16): "tensorflow-io",
    },
}
# By the release of transformers. PyTorch and datasets are those of AWS's image, in the eras that have one.
HUGGINGFACE: dict[Release, Era] = {
    (2,): Era((7, 8), "2021-04-30", {"torch": "1.6.0", "datasets": "1.5.0"}),
    (4, 6): Era((7, 8), "2021-08-31", {"torch": "1.7.1", "datasets": "1.6.2"}),
    (4, 10): Era((7, 8), "2021-10-15", {"torch": "1.9.0", "datasets": "1.11.0"}),
    (4, 12): Era((7, 9), "2021-12-01", {"torch": "1.9.1", "datasets": "1.15.1"}),
    (4, 13): Era((7, 9), "2022-04-30", {"torch": "1.10.2", "datasets": "1.18.4"}),
    (4, 19): Era((8, 10), "2024-01-15", {"torch": "1.13.1", "datasets": "2.16.1"}),
    (4, 27): Era((8, 11), "2024-01-15", {"torch": "2.0.0", "datasets": "2.16.1"}),
    (4, 32): Era((8, 11), "2024-03-15", {"torch": "2.1.0", "datasets": "2.18.0"}),
    (4, 39): Era((9, 12), "2024-08-25", {"torch": "2.3.0", "datasets": "2.20.0"}),
    (4, 45): Era((9, 12), "2025-02-10", {"torch": "2.3.0", "datasets": "3.1.0"}),
    (4, 49): Era((9, 12), "2025-03-15", {"torch": "2.5.1", "datasets": "3.3.2"}),
    (4, 50): Era((9, 12), "2025-05-15", {"torch": "2.6.0", "datasets": "3.5.0"}),
    (4, 52): Era((9, 12), "2025-08-25", {"torch": "2.7.1", "datasets": "4.0.0"}),
    (4, 56): Era((9, 12), "2025-10-01", {"torch": "2.8.0", "datasets": "4.1.0"}),
    (4, 57): Era((10, 13)),
}
