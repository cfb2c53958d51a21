"""The oldest release of each framework that works: at all, with the drop-ins for MPI, and on this machine's GPUs."""

from contextlib import suppress

import pynvml

from trainshed.runtimes.eras import HUGGINGFACE, Release

# The first that have wheels for Python 3.7.
_AT_ALL = {
    "tensorflow": (1, 13),
    "pytorch": (1, 0),
    "huggingface": (4, 4),
    "mxnet": (1, 4),
    "sklearn": (0, 20),
    "xgboost": (0, 90),
}
_WITH_MPI = {"tensorflow": (2, 14), "pytorch": (2, 1), "mxnet": (1, 9), "sklearn": (0, 22)}
_TENSORFLOW_WITH_CUDA = (2, 14)  # the first whose CUDA libraries are in the package index
# By a GPU's compute capability, the first PyTorch whose ordinary build has code for it.
_TORCH_BY_CAPABILITY = {10: (2, 8), 9: (2, 1), 8: (1, 13)}


def at_all(name: str) -> Release:
    """The oldest release that Trainshed installs."""
    return _AT_ALL[name]


def with_mpi(name: str) -> Release:
    """The oldest release with which the drop-ins for Horovod and smdistributed work."""
    if name == "huggingface":
        return _huggingface_with(with_mpi("pytorch"))
    return _WITH_MPI.get(name, ())


def on_these_gpus(name: str) -> Release:
    """The oldest release that can use the GPUs of this machine, which must have some."""
    if name == "huggingface":
        return _huggingface_with(on_these_gpus("pytorch"))
    if name == "pytorch":
        capability = _highest_capability()
        return max((torch for least, torch in _TORCH_BY_CAPABILITY.items() if capability >= least), default=())
    return _TENSORFLOW_WITH_CUDA if name == "tensorflow" else ()


def release_of(version: str) -> Release:
    """The numbers of a version such as 2.1.0."""
    return tuple(map(int, version.split(".")))


def _huggingface_with(torch: Release) -> Release:
    """The first release of transformers that comes with this PyTorch or a later one."""
    return next(since for since, era in HUGGINGFACE.items() if release_of(era.versions["torch"]) >= torch)


def _highest_capability() -> int:
    """The major compute capability of the newest GPU. 0 if the driver does not tell."""
    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        try:
            handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
            return max((int(pynvml.nvmlDeviceGetCudaComputeCapability(handle)[0]) for handle in handles), default=0)
        finally:
            pynvml.nvmlShutdown()
    return 0
