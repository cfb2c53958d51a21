"""Prints metrics in a form that a job's metric patterns can pick up."""

from __future__ import annotations

from tensorflow import keras


class SMMetricsLogger(keras.callbacks.Callback):
    """One `### name = value` line for each metric, and then a rule. Epochs count from 0."""

    def __init__(self, prefix: str = "###") -> None:
        super().__init__()
        self.prefix = prefix

    def on_epoch_end(self, epoch: int, logs: dict[str, float] | None = None) -> None:
        self.report({"epoch": epoch, **(logs or {})})

    def report(self, metrics: dict[str, float]) -> None:
        lines = [f"{self.prefix} {name} = {round(value, 5)}" for name, value in metrics.items()]
        print(*lines, "-" * 40, sep="\n", flush=True)
