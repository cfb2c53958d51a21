"""A job in the shape of SageMaker's DescribeTrainingJob, with our own fields under `Trainshed`."""

import math
import textwrap
import time
from datetime import UTC, datetime
from typing import Any

import msgspec

from trainshed.contracts import training, training_paths
from trainshed.core import sagemaker
from trainshed.core.snapshot_notes import SnapshotNotes
from trainshed.core.spec import Channel
from trainshed.core.status import Phase
from trainshed.core.text import some_of
from trainshed.store.database import Store
from trainshed.store.records import Facts, JobRecord, PastAttempt, Transition
from trainshed.system.locks import is_locked
from trainshed.system.paths import JobPaths

_RULES_SHOWN = 10


def summarise(record: JobRecord) -> dict[str, str]:
    """The job's entry in ListTrainingJobs."""
    return {
        "TrainingJobName": record.name,
        "TrainingJobArn": sagemaker.arn(record.kind, record.name),
        "TrainingJobStatus": record.phase.status.value,
        "SecondaryStatus": record.phase.value,
        "CreationTime": time_text(record.created_at),
        **({"TrainingEndTime": time_text(record.ended_at)} if record.ended_at else {}),
    }


def summarise_as(word: str, record: JobRecord) -> dict[str, Any]:
    """A processing or transform job's entry in its list. `word` begins the names of that kind's own fields."""
    failures = record.facts.failures
    summary = {
        f"{word}JobName": record.name,
        f"{word}JobArn": sagemaker.arn(record.kind, record.name),
        f"{word}JobStatus": record.phase.status.value,
        "CreationTime": time_text(record.created_at),
        f"{word}EndTime": record.ended_at and time_text(record.ended_at),
        "FailureReason": failures[0].reason if failures else None,
    }
    return {key: value for key, value in summary.items() if value}


def describe(record: JobRecord, store: Store, paths: JobPaths) -> dict[str, Any]:
    """The job as plain JSON values.

    As in SageMaker, a key with no value is left out. NaN and infinity become null.
    """
    spec = record.spec
    facts = record.facts
    model = facts.archives.get(training.MODEL.archive)
    started = facts.started_at
    ended = record.ended_at
    description = {
        **summarise(record),
        "FailureReason": facts.failures[0].reason if facts.failures else None,
        "ModelArtifacts": {"S3ModelArtifacts": model.location} if model else None,
        "FinalMetricDataList": [
            {"MetricName": point.name, "Value": point.value, "Timestamp": time_text(point.at)}
            for point in store.metrics.latest(record)
        ],
        "HyperParameters": training.sent_hyperparameters(spec, {}, job_name=record.name, code_dir=str(paths.code)),
        "AlgorithmSpecification": {
            **({"TrainingImage": spec.image} if spec.image else {}),
            "TrainingInputMode": "File",
            "MetricDefinitions": [{"Name": name, "Regex": regex} for name, regex in spec.metrics.items()],
        },
        "InputDataConfig": [_channel(name, channel) for name, channel in spec.channels.items()],
        "OutputDataConfig": {"S3OutputPath": spec.output or str(paths.folder.parent)},
        "ResourceConfig": {"InstanceType": spec.instance_type, "InstanceCount": spec.hosts},
        "StoppingCondition": {"MaxRuntimeInSeconds": math.ceil(spec.max_run)} if spec.max_run else {},
        "Environment": spec.environment,
        "CheckpointConfig": spec.checkpoints
        and {"S3Uri": spec.checkpoints, "LocalPath": training_paths.checkpoints_path(spec)},
        "TrainingStartTime": started and time_text(started),
        "TrainingTimeInSeconds": started and max(1, round((ended or time.time()) - started)),  # the SDK divides by it
    }
    return plain(description | common_fields(record, store, paths))


def common_fields(record: JobRecord, store: Store, paths: JobPaths) -> dict[str, Any]:
    """What the description of a job of any kind has."""
    transitions = present_transitions(record, store, paths)
    return {
        "LastModifiedTime": time_text(transitions[-1].at) if transitions else None,
        "SecondaryStatusTransitions": list(map(_transition, transitions, [*transitions[1:], None])),
        "Trainshed": _our_fields(record, paths) | {"Damage": store.jobs.damage(record)},
    }


def plain(description: dict[str, Any]) -> dict[str, Any]:
    """A description as plain JSON values, without the keys that have no value."""
    present = {key: value for key, value in description.items() if value is not None}
    return dict(finite(msgspec.to_builtins(present)))


def present_transitions(record: JobRecord, store: Store, paths: JobPaths) -> list[Transition]:
    """The phases that the job has entered. If it is in the queue, the last says what it waits for now."""
    transitions = store.runs.transitions(record.id)
    if record.phase is Phase.PENDING and transitions:
        from trainshed.supervisor.queue.outlook import present_reason

        reason = present_reason(record.id, store, paths.home)
        transitions[-1] = transitions[-1]._replace(message=reason or transitions[-1].message)
    return transitions


def _our_fields(record: JobRecord, paths: JobPaths) -> dict[str, Any]:
    """The keys under `Trainshed`."""
    facts = record.facts
    model = facts.archives.get(training.MODEL.archive)
    output = facts.latest_archive(training.OUTPUT_DATA.archive)
    return {
        "Spec": {} if "spec" in record.damaged else record.spec,
        "Folder": str(paths.folder),
        "Sandbox": "full" if facts.sandbox == "namespaces" else facts.sandbox,
        "Start": facts.start,
        "Python": record.resolution.environment.python or None,
        "Image": facts.image,
        "EnvironmentFolder": facts.environment,
        "PythonVersion": facts.versions and facts.versions.python,
        "Packages": facts.versions and {name: package.version for name, package in facts.versions.packages.items()},
        "Git": facts.git and {"Commit": facts.git.commit, "Dirty": facts.git.dirty},
        "Snapshot": facts.snapshot and _snapshot(facts.snapshot),
        "FrameworkNote": record.resolution.environment.stand_in,
        "GpusPerHost": record.resolution.gpus_per_host,
        "SupervisorPid": None if record.phase.status.ended or not is_locked(paths.lock) else facts.supervisor_pid,
        "Failures": facts.failures,
        "OutputArtifacts": output.location if output else None,
        "ModelAttempt": model.attempt if model else None,
        "Kept": [{"Attempt": kept.attempt, "Kind": kept.kind, "Path": kept.path} for kept in facts.kept],
        "Checkpoints": record.spec.checkpoints or (str(paths.checkpoints) if paths.checkpoints.exists() else None),
        "Nodes": facts.nodes,
        "Attempt": facts.attempt,
        "PastAttempts": list(map(_past_attempt, facts.past_attempts)),
    }


def version_rows(facts: Facts) -> list[tuple[str, str]]:
    """The notes on the snapshot, the commit and the versions, as labelled rows for people."""
    rows = []
    if facts.snapshot and facts.snapshot.left_out:
        rows.append(("Left out", some_of(list(map(str, facts.snapshot.left_out)), _RULES_SHOWN, "\n")))
    if facts.snapshot and facts.snapshot.large:
        rows.append(("Large in code", "\n".join(map(str, facts.snapshot.large))))
    if facts.git:
        rows.append(("Commit", facts.git.commit + (" (dirty: with uncommitted changes)" if facts.git.dirty else "")))
    if facts.versions:
        pins = " ".join(f"{name}=={package.version}" for name, package in facts.versions.packages.items())
        rows.append(("Python", facts.versions.python))
        rows.append(("Packages", textwrap.fill(pins, 100, break_long_words=False, break_on_hyphens=False)))
    return rows


def _snapshot(notes: SnapshotNotes) -> dict[str, Any]:
    return {
        "LeftOut": [{"Rule": each.rule, "Names": each.names, "Count": each.count} for each in notes.left_out],
        "Large": [{"Name": part.name, "Bytes": part.size, "Files": part.files} for part in notes.large],
    }


def _past_attempt(attempt: PastAttempt) -> dict[str, Any]:
    return {
        "Status": attempt.phase.value,
        "StartTime": attempt.started_at and time_text(attempt.started_at),
        "EndTime": time_text(attempt.ended_at),
        "FailureReason": attempt.failures[0].reason if attempt.failures else None,
    }


def _channel(name: str, channel: Channel) -> dict[str, Any]:
    config = training.input_data_config({name: channel})[name]
    source: dict[str, Any] = {"S3DataType": channel.data_type, "S3Uri": channel.source}
    if channel.attribute_names:
        source["AttributeNames"] = channel.attribute_names
    return {
        "ChannelName": name,
        "DataSource": {"S3DataSource": source | {"S3DataDistributionType": config.pop("S3DistributionType")}},
        "InputMode": config.pop("TrainingInputMode"),
        "CompressionType": channel.compression,
        **({} if channel.shuffle_seed is None else {"ShuffleConfig": {"Seed": channel.shuffle_seed}}),
        **config,
    }


def _transition(this: Transition, following: Transition | None) -> dict[str, str]:
    end = {"EndTime": time_text(following.at)} if following else {}
    return {"Status": this.phase.value, "StartTime": time_text(this.at), **end, "StatusMessage": this.message}


def time_text(at: float) -> str:
    """A moment as descriptions give it."""
    return datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds")


def finite(value: Any) -> Any:
    """A copy of a JSON value with None for NaN and infinity."""
    if isinstance(value, dict):
        return {key: finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
