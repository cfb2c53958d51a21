"""The one operation of STS that SageMaker's clients call."""

from trainshed.core.sagemaker import ACCOUNT
from trainshed.operations.context import Context
from trainshed.operations.iam import ROLE_ID
from trainshed.operations.refusals import Document


def get_caller_identity(context: Context, request: Document) -> Document:
    arn = f"arn:aws:sts::{ACCOUNT}:assumed-role/Trainshed/local"
    return {"Account": ACCOUNT, "UserId": f"{ROLE_ID}:local", "Arn": arn}
