"""STS and IAM. There is one user, who may do everything, so every role exists and is that user."""

import json
import time
from urllib.parse import quote

from trainshed.core.contract import ACCOUNT
from trainshed.operations.refusals import Document

_ROLE_ID = "AROATRAINSHED0000000"
_TRUST = {
    "Version": "2012-10-17",
    "Statement": [{"Effect": "Allow", "Principal": {"Service": "sagemaker.amazonaws.com"}, "Action": "sts:AssumeRole"}],
}


class Sts:
    def get_caller_identity(self, _: Document) -> Document:
        arn = f"arn:aws:sts::{ACCOUNT}:assumed-role/Trainshed/local"
        return {"Account": ACCOUNT, "UserId": f"{_ROLE_ID}:local", "Arn": arn}


class Iam:
    def get_role(self, request: Document) -> Document:
        name = request["RoleName"]
        role = {"Path": "/", "RoleName": name, "RoleId": _ROLE_ID, "Arn": f"arn:aws:iam::{ACCOUNT}:role/{name}"}
        return {"Role": role | {"CreateDate": time.time(), "AssumeRolePolicyDocument": quote(json.dumps(_TRUST))}}

    def simulate_principal_policy(self, request: Document) -> Document:
        results = [{"EvalActionName": action, "EvalDecision": "allowed"} for action in request["ActionNames"]]
        return {"EvaluationResults": results, "IsTruncated": False}
