"""A training job of the algorithm on one host: from the job's config files to its model."""

from __future__ import annotations

import json
import os
import signal
import sys
import threading
from typing import Any, NoReturn

import xgboost

from trainshed_job.builtin_xgboost import (
    boosting,
    channels,
    cluster,
    content_types,
    cross_validation,
    hyperparameters,
    image,
    meeting,
    model_files,
    rows,
    settings,
)
from trainshed_job.builtin_xgboost.boosting import Result, Training
from trainshed_job.builtin_xgboost.checkpoints import Checkpoints
from trainshed_job.builtin_xgboost.errors import UserError, cause_of, warn
from trainshed_job.builtin_xgboost.rows import Rows

_CHANNELS = ("train", "validation")
_ENDED_BY_SIGTERM = 128 + signal.SIGTERM  # the exit status, as a shell gives it


def main() -> None:
    """Run the job. A fault in its settings or its data becomes its failure's reason."""
    try:
        _Job(json.loads(os.environ["SM_TRAINING_ENV"])).run()
    except UserError as error:
        _fail(str(error))
    except xgboost.core.XGBoostError as error:
        _fail(f"XGBoost cannot train: {cause_of(error)}")


def _fail(reason: str) -> NoReturn:
    with open(f"{os.environ['SM_OUTPUT_DIR']}/failure", "w", encoding="utf-8", errors="replace") as file:
        file.write(reason)
    print(reason, file=sys.stderr, flush=True)
    os._exit(1)  # XGBoost's own clean-up would wait for the other hosts


class _Job:
    """The job as this host sees it. `env` is SM_TRAINING_ENV."""

    def __init__(self, env: dict[str, Any]) -> None:
        self._env = env
        self._host = env["current_host"]
        self._channels = env["input_data_config"]
        for name in sorted(self._channels.keys() - {*_CHANNELS, "code"}):
            raise UserError(f'The XGBoost algorithm takes the channels "train" and "validation", and not "{name}".')
        if "train" not in self._channels:
            raise UserError('The XGBoost algorithm needs a channel named "train".')
        self._format = content_types.format_of(self._channels["train"].get("ContentType"))

        with open(f"{env['input_config_dir']}/hyperparameters.json", encoding="utf-8") as file:
            values = hyperparameters.parse(json.load(file), image.current())
        has_validation = "validation" in self._channels
        self._settings = settings.of(
            values, image.current(), has_validation=has_validation, has_gpu=env["num_gpus"] > 0
        )
        self._has_weights = bool(values.get("csv_weights"))
        if self._has_weights and self._format != content_types.CSV:
            warn(f"csv_weights has no effect, since the data is {self._format}.")
        self._stop = threading.Event()
        self._is_first = True  # of the hosts that train
        self._checkpoints: list[Checkpoints | None] = []  # for each model

    def run(self) -> None:
        """Read the channels, train with the other hosts that have data, and on the first of those save the model."""
        found = {name: self._read(name) for name in _CHANNELS if name in self._channels}
        data = {name: part for name, part in found.items() if part}
        lacking = [name for name in found if name not in data]
        hosts, width = self._meet(data, lacking)
        if lacking:
            warn(f'{self._host} has no data in the channel "{lacking[0]}", and takes no part in the training.')
            return
        self._is_first = self._host == hosts[0]
        data = {name: part.with_width(width) for name, part in data.items()}
        for name, part in data.items():
            print(f'The channel "{name}" has {part.length:,} rows of {width:,} features', flush=True)

        if self._settings.folds:
            data = {"train": rows.joined(list(data.items()))}
        self._checkpoints = [Checkpoints(folder) if self._is_first else None for folder in self._checkpoint_folders()]
        with cluster.connected(hosts, self._host):
            signal.signal(signal.SIGTERM, lambda *_: self._stop.set())
            results = self._cross_validate(data["train"]) if self._settings.folds else [self._train(data, 0)]
        was_stopped = results[-1].was_stopped
        if self._is_first and (self._settings.saves_model_at_stop or not was_stopped):
            self._save(results)
        if was_stopped:
            sys.exit(_ENDED_BY_SIGTERM)
        if self._is_first and self._settings.folds:
            path = f"{self._env['output_data_dir']}/predictions.csv"
            cross_validation.write_predictions(path, data["train"], results, self._settings)

    def _read(self, channel: str) -> Rows | None:
        path = self._env["channel_input_dirs"][channel]
        if self._channels[channel]["TrainingInputMode"] != "Pipe":
            return channels.read_files(channels.files_in(path), self._format, csv_weights=self._has_weights)
        if not self._settings.image.reads_pipes:
            raise UserError("From XGBoost 3.0 on, the algorithm does not take Pipe mode. Use File or FastFile.")
        return channels.read_pipe(path, self._format, csv_weights=self._has_weights)

    def _meet(self, data: dict[str, Rows], lacking: list[str]) -> tuple[list[str], int]:
        """The hosts that have data in every channel, and the number of features on which they agree."""
        named = [(f'the channel "{name}"', part) for name, part in data.items()]
        widths = {self._host: None if lacking else rows.common_width(named)}
        hosts = sorted(self._env["hosts"])
        if len(hosts) > 1:
            widths = meeting.exchange(hosts, self._host, cluster.FIRST_PORT, widths[self._host])
        with_data = {host: widths[host] or 0 for host in hosts if widths[host]}
        if not with_data:
            where = " on any host that has the other" if len(hosts) > 1 and data else ""
            raise UserError(f'There is no data in the channel "{lacking[0]}"{where}.')
        width = max(with_data.values())
        if not lacking and any(part.width < width and not part.is_sparse for part in data.values()):
            raise UserError(
                f"The data of {self._host} has {with_data[self._host]} features, and another's has {width}."
            )
        return list(with_data), width

    def _checkpoint_folders(self) -> list[str]:
        """The folder of each model's checkpoints."""
        top = os.environ["TRAINSHED_CHECKPOINTS"]
        if not self._settings.folds:
            return [top]
        return [f"{top}/model-{index}" for index in range(self._settings.folds * self._settings.repeats)]

    def _train(self, data: dict[str, Rows], index: int) -> Result:
        """Train the model with this index."""
        matrices = {name: part.dmatrix() for name, part in data.items()}
        return Training(self._settings, matrices, self._checkpoints[index], self._stop).run()

    def _cross_validate(self, whole: Rows) -> list[Result]:
        """Train a model for each fold, and print the metrics' means as one further round."""
        results = []
        for index, (seen, unseen) in enumerate(cross_validation.splits(whole, self._settings)):
            if self._is_first:
                print(f"Training {model_files.MODEL_NAME}-{index}", flush=True)
            data = {"train": whole.only(seen), "validation": whole.only(unseen)}
            results.append(self._train(data, index))
            if results[-1].was_stopped:
                return results
        if self._is_first:
            print("The means of all folds:", flush=True)
            print(boosting.report(self._settings.rounds, cross_validation.mean_scores(results)), flush=True)
        return results

    def _save(self, results: list[Result]) -> None:
        for index, result in enumerate(results):
            path = f"{self._env['model_dir']}/{model_files.MODEL_NAME}"
            if self._settings.folds:
                path += f"-{index}"
            result.booster.set_attr(**{model_files.FORMAT_ATTRIBUTE: self._format})
            model_files.save(result.booster, path, as_pickle=self._settings.image.pickles_model)
