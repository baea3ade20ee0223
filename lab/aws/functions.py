"""Lambda's Invoke, with Python callables for functions. They run outside the cloud's lock and may be slow."""

import json
import threading
from collections.abc import Callable
from typing import Any

from lab.aws.errors import AwsError
from lab.aws.model import Params
from lab.aws.server import Reply

Handler = Callable[[Any], object]

HEADERS = {"Content-Type": "application/json", "X-Amz-Executed-Version": "$LATEST"}


class Functions:
    def __init__(self, arn_prefix: str) -> None:
        self._arn_prefix = arn_prefix
        self._handlers: dict[str, Handler] = {}

    def create(self, name: str, handler: Handler) -> str:
        self._handlers[name] = handler
        return self._arn_prefix + name

    def invoke(self, params: Params) -> Reply:
        # A function is named by itself or by an ARN, either of which may end in a version.
        name = params["FunctionName"].rpartition(":function:")[2].partition(":")[0]
        if name not in self._handlers:
            raise AwsError("ResourceNotFoundException", f"Function not found: {self._arn_prefix}{name}", 404)
        try:
            event = json.loads(params["Payload"] or "{}")
        except ValueError as error:
            message = f"Could not parse request body into json: {error}"
            raise AwsError("InvalidRequestContentException", message) from error
        if params["InvocationType"] == "DryRun":
            return Reply(204, b"")
        if params["InvocationType"] == "Event":
            threading.Thread(target=_run, args=(self._handlers[name], event), daemon=True).start()
            return Reply(202, b"")
        return _run(self._handlers[name], event)


def _run(handler: Handler, event: object) -> Reply:
    try:
        return Reply(200, json.dumps(handler(event)).encode(), HEADERS)
    except Exception as error:  # noqa: BLE001 - Lambda reports whatever a function raises
        failure = {"errorMessage": str(error), "errorType": type(error).__name__, "stackTrace": []}
        return Reply(200, json.dumps(failure).encode(), {**HEADERS, "X-Amz-Function-Error": "Unhandled"})
