"""IAM enforcement, so that a call missing from the shipped policy fails a test.

Only actions are compared. Resources and conditions are not evaluated.
"""

from fnmatch import fnmatchcase
from typing import Any

from lab.aws.decoding import Operation
from lab.aws.errors import denied
from lab.aws.model import Params

# IAM knows these calls by another name.
ALIASES = {
    "lambda:Invoke": "lambda:InvokeFunction",
    "sns:PublishBatch": "sns:Publish",
    "sqs:ChangeMessageVisibilityBatch": "sqs:ChangeMessageVisibility",
    "sqs:DeleteMessageBatch": "sqs:DeleteMessage",
    "sqs:SendMessageBatch": "sqs:SendMessage",
}


class Permissions:
    def __init__(self, user_arn_prefix: str) -> None:
        self._user_arn_prefix = user_arn_prefix
        self._statements: dict[str, list[Params]] = {}

    def grant(self, access_key: str, policy: Params) -> None:
        self._statements[access_key] = _as_list(policy["Statement"])

    def check(self, operation: Operation) -> None:
        statements = self._statements.get(operation.access_key)
        if statements is None:
            return
        for permission in _needed(operation):
            if {statement["Effect"] for statement in statements if _covers(statement, permission)} != {
                "Allow"
            }:
                user = self._user_arn_prefix + operation.access_key
                raise denied(operation.service, user, permission)


def _needed(operation: Operation) -> list[str]:
    name = f"{operation.service}:{operation.action}"
    if name == "sts:GetCallerIdentity":
        return []
    if name == "autoscaling:PutLifecycleHook" and operation.params.get("RoleARN"):
        return [name, "iam:PassRole"]
    return [ALIASES.get(name, name)]


def _covers(statement: Params, permission: str) -> bool:
    inverted = "NotAction" in statement
    patterns = _as_list(statement["NotAction" if inverted else "Action"])
    return inverted != any(fnmatchcase(permission.lower(), pattern.lower()) for pattern in patterns)


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
