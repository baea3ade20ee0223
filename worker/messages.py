"""What a queue message means. Pure: anything at all goes in, and notices or `Unreadable` come out."""

from typing import Any

from pydantic import ValidationError
from pydantic_core import from_json

from activities.aws.hooks import TERMINATING
from activities.notices import Cause, Hook, Notice
from activities.values import Value, parse_instant

# Four times the largest real event, and checked before any parsing.
LARGEST_MESSAGE = 256 * 1024
SPOT_WARNING = 120

Json = dict[str, Any]


class Unreadable(Exception):
    pass


class Reading(Value):
    notices: tuple[Notice, ...] = ()
    # EventBridge carries everyone's hooks. A hook's own notification comes only if it is routed to us.
    broadcast: bool = False


def read_message(body: str, received: float) -> Reading:
    if len(body) > LARGEST_MESSAGE:
        raise Unreadable(f"longer than {LARGEST_MESSAGE} characters")
    message = _object(body)
    if message.get("Type") == "Notification":
        message = _object(message.get("Message"))
    try:
        if "detail-type" in message:
            return Reading(notices=_event(message, received), broadcast=True)
        if "LifecycleTransition" in message:
            return Reading(notices=_hook(message, _time(message.get("Time"), received)))
    except ValidationError as error:
        first = error.errors()[0]
        raise Unreadable(f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from error
    if "Event" in message:  # The test notification, and the reports of what a group has done.
        return Reading()
    raise Unreadable("neither a lifecycle hook's message nor an EventBridge event")


def _object(text: object) -> Json:
    try:
        value = from_json(text.encode(errors="replace")) if isinstance(text, str) else None
    except ValueError as error:
        raise Unreadable(f"not JSON: {error}") from error
    if not isinstance(value, dict):
        raise Unreadable("not a JSON object")
    return value


def _event(event: Json, received: float) -> tuple[Notice, ...]:
    detail, time = event.get("detail"), _time(event.get("time"), received)
    if not isinstance(detail, dict):
        raise Unreadable("the event has no detail")
    match event.get("source"), event["detail-type"]:
        case "aws.autoscaling", "EC2 Instance-terminate Lifecycle Action":
            return _hook({"LifecycleTransition": TERMINATING} | detail, time)
        case "aws.ec2", "EC2 Spot Instance Interruption Warning":
            return (_reclaim(detail, time, time + SPOT_WARNING),)
    return ()


def _hook(fields: Json, time: float) -> tuple[Notice, ...]:
    if fields["LifecycleTransition"] != TERMINATING:
        return ()
    hook = {
        "group": fields.get("AutoScalingGroupName"),
        "name": fields.get("LifecycleHookName"),
        "token": fields.get("LifecycleActionToken") or None,
        "metadata": fields.get("NotificationMetadata"),
    }
    notice = {
        "cause": Cause.HOOK,
        "instance_id": fields.get("EC2InstanceId"),
        "time": time,
        "hook": Hook.model_validate(hook),
        "may_return": fields.get("Destination") == "WarmPool",
    }
    return (Notice.model_validate(notice),)


def _reclaim(detail: Json, time: float, deadline: float) -> Notice:
    return Notice.model_validate(
        {
            "cause": Cause.SPOT,
            "instance_id": detail.get("instance-id"),
            "time": time,
            "deadline": deadline,
            "may_return": detail.get("instance-action") in ("stop", "hibernate"),
        }
    )


def _time(value: object, received: float) -> float:
    """A bad time is no reason to lose a hook."""
    try:
        instant = parse_instant(value) if isinstance(value, str) else None
    except (ValueError, OverflowError):
        instant = None
    return instant if isinstance(instant, float) and 0 < instant <= received else received
