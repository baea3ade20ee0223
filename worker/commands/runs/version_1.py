"""Reads from the text of a version 1 worker what later workers report in fields.

No other module of the commands may decide anything by a worker's wording. The texts here are those of the release,
and must not follow later changes to the workers' messages.
"""

from activities.model.events import Cause
from workflows.runtime.contract import NoticeStatus, Status

MANUAL_DRAIN = "manual drain"
NOT_REPLACED = "the instance is not replaced"
LEFT_CORDONED = "it stays cordoned"

_CAUSES = {MANUAL_DRAIN: Cause.MANUAL} | {f"{cause} notice": cause for cause in Cause}


def with_typed_fields(status: Status) -> Status:
    """Fill in the fields that version 1 does not report. A later worker's status comes back unchanged."""
    fields: dict[str, object] = {"notices": tuple(map(_with_cause, status.notices))}
    if status.waiting_for is None:
        prefix = f"{NOT_REPLACED}: "
        refusals = (
            each.text.removeprefix(prefix) for each in status.timeline if each.text.startswith(prefix)
        )
        fields["replace_refusal"] = next(refusals, None)
        fields["waiting_for"] = status.summary.partition(" is waiting for ")[2].removesuffix(".")
    return status.model_copy(update=fields)


def _with_cause(event: NoticeStatus) -> NoticeStatus:
    """A launch hook has the same title as a termination hook, so both are read as `Cause.HOOK`."""
    return event.model_copy(update={"cause": event.cause or _CAUSES.get(event.title, Cause.HOOK)})


def was_left_cordoned(restore_result: str) -> bool:
    return restore_result.endswith(LEFT_CORDONED)
