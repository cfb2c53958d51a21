"""A worker's process: loads the model, and then answers the server's requests until the socket closes.

Its arguments are the socket's descriptor, and its settings as JSON. Its first answer says whether the model loaded.
"""

from __future__ import annotations

import gc
import importlib.util
import json
import os
import socket
import sys
import traceback
from contextlib import suppress
from types import ModuleType
from typing import Any

from trainshed_job import pip_turns
from trainshed_job.gpu_check.hooks import GpusUnseen
from trainshed_job.serving import keras_files, shared_libs
from trainshed_job.serving.handlers import HANDLER_NAMES, Handlers
from trainshed_job.serving.messages import Answer, RefusalError, encoded, error_answer, read_group


def _import(path: str) -> ModuleType:
    """Import the handlers' file under its own name, so that what it does as `__main__` is not done."""
    name = os.path.splitext(os.path.basename(path))[0]
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec
    assert spec.loader
    sys.argv[:] = [path]
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(name, module)
    spec.loader.exec_module(module)
    for key, value in vars(module).items():  # a pickle from training names its classes as `__main__`'s
        vars(sys.modules["__main__"]).setdefault(key, value)
    return module


def _load(settings: dict[str, Any]) -> Any:
    """The loaded model, as a `Handlers`, a `TensorFlowServing` or an `AlgorithmServer`, which have the same members."""
    folder = os.environ["SM_MODEL_DIR"]
    shared_libs.skip_their_copy(folder)
    module = _import(settings["handlers"]) if settings["handlers"] else None
    if settings["saved_models"] and not hasattr(module, "model_fn"):
        from trainshed_job.serving.tensorflow_serving import TensorFlowServing

        return TensorFlowServing(folder, settings["saved_models"], module)
    has_python_handlers = any(hasattr(module, name) for name in HANDLER_NAMES)
    if settings["framework"] == "tensorflow" and not has_python_handlers and keras_files.folder_with_one(folder):
        from trainshed_job.serving.tensorflow_serving import TensorFlowServing

        with keras_files.as_saved_model(folder) as exported:
            return TensorFlowServing(exported, {"model": {"1": "."}}, module)
    if module is None and os.environ.get("TRAINSHED_XGBOOST_IMAGE"):
        from trainshed_job.builtin_xgboost.server import AlgorithmServer

        return AlgorithmServer(folder)
    return Handlers(folder, settings["framework"], module)


def _serve() -> None:
    """Load the model, say how that went, and answer each group of requests."""
    link = socket.socket(fileno=int(sys.argv[1]))
    settings = json.loads(sys.argv[2])
    link.set_inheritable(False)
    try:
        with pip_turns.loading(settings["pip_turns"]):
            model = _load(settings)
    except GpusUnseen as error:
        link.sendall(encoded(error_answer(RefusalError(str(error)))))
        return
    except (Exception, SystemExit) as error:
        if not isinstance(error, RefusalError):
            traceback.print_exc()
        link.sendall(encoded(error_answer(error)))
        return
    gc.freeze()  # or the rows of a large request would have the collector walk the framework again and again
    traits = {"batches": model.batches, "has_own_output": model.has_own_output}
    link.sendall(encoded(Answer(json.dumps(traits).encode())))
    should_use_cuda = settings["framework"] in ("pytorch", "huggingface") and os.environ["SM_NUM_GPUS"] != "0"
    with link.makefile("rb") as stream:
        for group in iter(lambda: read_group(stream), []):
            if group[0].method == "describe input":  # `trainshed predict` asks this before it sends any row
                link.sendall(encoded(Answer(json.dumps(model.describe_input()).encode())))
                continue
            for answer in model.answer(group):
                if should_use_cuda and answer.status == 200:
                    should_use_cuda = False
                    _warn_if_cuda_is_unused()
                link.sendall(encoded(answer))


def _warn_if_cuda_is_unused() -> None:
    """Say so if PyTorch has not touched the worker's GPU, although a request has been answered."""
    torch = sys.modules.get("torch")
    if torch and not torch.cuda.is_initialized():
        print(
            "trainshed: warning: The model holds a GPU, but PyTorch has answered without it."
            ' Move the model and its input there with .to("cuda"), or leave the GPU to others with --gpus 0',
            file=sys.stderr,
        )


def serve() -> None:
    """Run the worker, with the arguments in `sys.argv`."""
    with suppress(ConnectionError):  # the server has gone
        _serve()
