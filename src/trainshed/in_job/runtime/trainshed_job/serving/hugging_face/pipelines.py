"""Loading a model as a `pipeline` of transformers, for the task that the variables or its architecture give."""

from __future__ import annotations

import importlib.util
import inspect
import os
from typing import Any

import transformers

from trainshed_job.serving.hugging_face import hub
from trainshed_job.serving.messages import RefusalError

_TASKS = {  # by the end of an architecture's name. The first that fits is taken
    "TapasForQuestionAnswering": "table-question-answering",
    "ForQuestionAnswering": "question-answering",
    "ForSequenceClassification": "text-classification",
    "ForTokenClassification": "token-classification",
    "ForMultipleChoice": "multiple-choice",
    "ForMaskedLM": "fill-mask",
    "ForCausalLM": "text-generation",
    "GPT2LMHeadModel": "text-generation",
    "ForConditionalGeneration": "text2text-generation",
    "MTModel": "text2text-generation",
    "EncoderDecoderModel": "text2text-generation",
    "T5WithLMHeadModel": "text2text-generation",
}
_ONLY_BEFORE_5 = ("question-answering", "summarization", "text2text-generation", "translation")
_YES = ("1", "true", "t", "yes", "y", "on")
_NO = ("0", "false", "f", "no", "n", "off", "")
_CPU = -1
_FIRST_GPU = 0


def load(folder: str) -> Any:
    """The pipeline of the model that HF_MODEL_ID names, or else of the one in the folder."""
    named = hub.named_model()
    source = named.name if named else folder
    options: dict[str, Any] = {"revision": named.revision} if named and named.revision else {}
    if not named:
        _check_folder(folder)
    try:
        task = os.environ.get("HF_TASK") or _task_of(source, options)
        _check_task(task)
        pipeline = transformers.pipeline(task, model=source, device=_device(), **options, **_trust())
    except OSError as error:  # how transformers and the hub's client say that a file cannot be had
        subject = f'"{source}" from the Hugging Face Hub' if named else "its files"
        raise RefusalError(f"transformers cannot read {subject}: {' '.join(str(error).split())}") from None
    _check_tokenizer(pipeline)
    return pipeline


def _check_folder(folder: str) -> None:
    """Refuse a folder that `save_pretrained` has not written."""
    if not any(os.path.isfile(f"{folder}/{name}") for name in ("config.json", "adapter_config.json")):
        raise RefusalError(
            "There is no model_fn, no HF_MODEL_ID, and no config.json at the top of the model's folder."
            " Save the model there with save_pretrained or Trainer.save_model."
        )


def _task_of(source: str, options: dict[str, Any]) -> str:
    """The task that follows from the first architecture in a model's config."""
    config, _ = transformers.PretrainedConfig.get_config_dict(source, **options)
    architecture, *_ = config.get("architectures") or [""]
    for ending, task in _TASKS.items():
        if architecture.endswith(ending):
            return task
    reason = f"The architecture {architecture} does not tell the task" if architecture else "No architecture is named"
    raise RefusalError(f"{reason}. Set HF_TASK, to feature-extraction or image-classification for example.")


def _check_task(task: str) -> None:
    """Refuse a task that transformers has dropped, and say where it still is."""
    version = transformers.__version__
    if task.partition("_")[0] in _ONLY_BEFORE_5 and int(version.partition(".")[0]) >= 5:
        raise RefusalError(
            f"transformers {version} has no pipeline for {task}. Use version 4, as with --framework huggingface==4.56."
        )


def _check_tokenizer(pipeline: Any) -> None:
    """Refuse the empty tokenizer that transformers 5 makes up for a model that was saved without its own."""
    tokenizer = getattr(pipeline, "tokenizer", None)
    if tokenizer is not None and len(tokenizer) <= len(set(tokenizer.all_special_tokens)):
        raise RefusalError("The model has no tokenizer's files. Save them beside it with tokenizer.save_pretrained.")


def _trust() -> dict[str, bool]:
    """The argument that says whether a model's own Python may run. Left open, transformers would ask at a prompt."""
    text = os.environ.get("HF_TRUST_REMOTE_CODE", "")
    if text.lower() not in (*_YES, *_NO):
        raise RefusalError(f"HF_TRUST_REMOTE_CODE must be true or false, not {text!r}.")
    if "trust_remote_code" not in inspect.signature(transformers.pipeline).parameters:
        return {}  # this version runs no such code
    return {"trust_remote_code": text.lower() in _YES}


def _device() -> int:
    if importlib.util.find_spec("torch") is None:
        return _CPU if os.environ.get("SM_NUM_GPUS") == "0" else _FIRST_GPU
    import torch

    return _FIRST_GPU if torch.cuda.is_available() else _CPU
