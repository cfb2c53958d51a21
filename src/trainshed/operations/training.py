"""SageMaker's operations on training jobs. Those that `trainshed run` has started are among them."""

from collections.abc import Iterator

from trainshed.client import api, description, submission
from trainshed.client.job import Job
from trainshed.core import contract
from trainshed.core.errors import InputError, JobNotFoundError
from trainshed.core.spec import JobSpec
from trainshed.operations import documents, list_pages, translation
from trainshed.operations.refusals import ApiError, Document, invalid
from trainshed.store.database import open_store
from trainshed.system import paths


class Training:
    def create_training_job(self, request: Document) -> Document:
        def submit(spec: JobSpec, warnings: list[str]) -> str:
            return submission.submit(spec, lambda _: None, submission.Origin(request=request, warnings=warnings))

        _check_is_new(name := request["TrainingJobName"])
        try:
            translation.with_spec(request, submit)
        except InputError:
            _check_is_new(name)  # another request may have come first
            raise
        return {"TrainingJobArn": contract.arn(contract.Kind.TRAINING, name)}

    def describe_training_job(self, request: Document) -> Document:
        job = job_named(request["TrainingJobName"])
        ours, asked = job.describe(), documents.read_request(job.paths.request)
        planned = paths.remote_artifacts(ours["OutputDataConfig"]["S3OutputPath"], job.name)
        answer = {"ModelArtifacts": {"S3ModelArtifacts": f"{planned}/model.tar.gz"}} | ours | asked
        answer |= {key: ours[key] for key in ("TrainingJobName", "HyperParameters")}  # a trial's are its own
        answer["FinalMetricDataList"] = [point for point in ours["FinalMetricDataList"] if point["Value"] is not None]
        answer["OutputDataConfig"] = {"KmsKeyId": ""} | answer["OutputDataConfig"]  # the SDK's `attach` needs it
        answer["ProfilingStatus"] = "Enabled" if ours["Trainshed"]["Spec"].get("profile", True) else "Disabled"
        if "TrainingTimeInSeconds" in ours:  # the SDK divides by it
            answer["TrainingTimeInSeconds"] = answer["BillableTimeInSeconds"] = max(1, ours["TrainingTimeInSeconds"])
        return answer

    def list_training_jobs(self, request: Document) -> Document:
        if list_pages.wants_newest_first(request):
            return list_pages.newest_page(request, _summaries, "TrainingJob", "TrainingJobSummaries")
        return list_pages.page(
            request, (summary for _, summary in _summaries(None)), "TrainingJob", "TrainingJobSummaries"
        )

    def stop_training_job(self, request: Document) -> Document:
        job = job_named(request["TrainingJobName"])
        if (status := job.status).ended:
            raise invalid(f"The request was rejected because the training job is in status {status}.")
        job.stop()
        return {}


def job_named(name: str) -> Job:
    try:
        return api.get_job(name)
    except JobNotFoundError as error:
        raise invalid(f"Requested resource not found. {error}") from None


def _summaries(before: int | None) -> Iterator[tuple[int, Document]]:
    for record in api.list_records(before=before):
        changed_at = record.ended_at or record.facts.started_at or record.created_at
        yield record.id, {**description.summarise(record), "LastModifiedTime": changed_at}


def _check_is_new(name: str) -> None:
    with open_store(paths.home()) as store:
        if taken := store.find(name):
            raise ApiError("ResourceInUse", f"Training job names must be unique, and {taken.name} already exists.")
