"""SageMaker's operations on training jobs. Those that `trainshed run` has started are among them."""

from functools import partial

from trainshed.client import description
from trainshed.core.failure import MAX_REASON_LENGTH, FailureKind
from trainshed.core.sagemaker import Kind, arn
from trainshed.core.warm import LONGEST_KEEP_S
from trainshed.operations import jobs, translation
from trainshed.operations.context import Context
from trainshed.operations.mlflow.config import job_variables
from trainshed.operations.refusals import Document, allow_only, invalid
from trainshed.operations.remote_functions.call import is_function
from trainshed.operations.runs import job_named, request_of
from trainshed.runtimes.warm import standbys
from trainshed.store.records import JobRecord
from trainshed.system.paths import JobPaths, remote_artifacts


def create_training_job(context: Context, request: Document) -> Document:
    name = request["TrainingJobName"]
    mlflow_variables = job_variables(context.store, request.get("MlflowConfig"))
    jobs.create(context, Kind.TRAINING, name, request, partial(translation.with_spec, variables=mlflow_variables))
    return {"TrainingJobArn": arn(Kind.TRAINING, name)}


def describe_training_job(context: Context, request: Document) -> Document:
    """What `trainshed show --json` gives, under the job's request if it had one."""
    job = job_named(context, Kind.TRAINING, request["TrainingJobName"])
    ours = description.describe(job, context.store, JobPaths.of(context.home, job.name, job.kind))
    planned = remote_artifacts(ours["OutputDataConfig"]["S3OutputPath"], job.name)
    model = "model.tar.gz" if job.spec.compress_output else "model"
    answer = {"ModelArtifacts": {"S3ModelArtifacts": f"{planned}/{model}"}}
    answer |= ours | request_of(context, job.id, job.name)
    if job.spec.keep_alive:
        answer["WarmPoolStatus"] = {"Status": _warm_pool_status(context, job)}
    return answer | _corrections(ours, answer, job)


def update_training_job(context: Context, request: Document) -> Document:
    """Change for how long the job's framework stays loaded."""
    allow_only(request, ["TrainingJobName", "ResourceConfig"])
    job = job_named(context, Kind.TRAINING, request["TrainingJobName"])
    if "ResourceConfig" not in request:
        raise invalid("UpdateTrainingJob needs a ResourceConfig, with KeepAlivePeriodInSeconds.")
    seconds = request["ResourceConfig"]["KeepAlivePeriodInSeconds"]
    claimed = standbys.claimed_by(job.reference, context.home)
    if seconds > LONGEST_KEEP_S:
        raise invalid(f"KeepAlivePeriodInSeconds must be at most {LONGEST_KEEP_S}.")
    if seconds and not claimed:
        raise invalid(f"{job.name} keeps no framework loaded, so there is no warm pool to keep alive.")
    if seconds:
        for standby in claimed:
            standby.change_claim(job.reference, seconds)
    else:
        standbys.withdraw_claims(job.reference, context.home)
    return {"TrainingJobArn": arn(Kind.TRAINING, job.name)}


def list_training_jobs(context: Context, request: Document) -> Document:
    return jobs.page(context, Kind.TRAINING, request, "TrainingJob", description.summarise)


def stop_training_job(context: Context, request: Document) -> Document:
    jobs.stop(context, Kind.TRAINING, request["TrainingJobName"])
    return {}


def _warm_pool_status(context: Context, job: JobRecord) -> str:
    if not job.phase.status.ended:
        return "InUse"
    return "Available" if standbys.claimed_by(job.reference, context.home) else "Terminated"


def _corrections(ours: Document, answer: Document, job: JobRecord) -> Document:
    """The fields in which the SDKs need something other than our own description or the request."""
    corrections = {
        "TrainingJobName": ours["TrainingJobName"],  # a trial's request is its tuning's
        "HyperParameters": ours["HyperParameters"],
        "FinalMetricDataList": [point for point in ours["FinalMetricDataList"] if point["Value"] is not None],
        "OutputDataConfig": {"KmsKeyId": ""} | answer["OutputDataConfig"],  # the SDK's `attach` needs it
        "ProfilingStatus": "Enabled" if job.spec.profile else "Disabled",
    }
    failures = job.facts.failures
    if failures and failures[0].kind is FailureKind.SETUP and is_function(answer):  # by which the SDK knows the error
        corrections["FailureReason"] = f"RuntimeEnvironmentError: {failures[0].reason}"[:MAX_REASON_LENGTH]
    if "TrainingTimeInSeconds" in ours:
        corrections["BillableTimeInSeconds"] = ours["TrainingTimeInSeconds"]
    return corrections
