"""Auto Scaling's calls about lifecycle hooks, with AWS's limits and error texts."""

import math
import re
import time

from lab.aws.errors import AwsError, invalid
from lab.aws.fleet import Fleet
from lab.aws.hooks import MAX_HOOKS, Hooks, global_timeout_for
from lab.aws.messaging import Messaging
from lab.aws.model import LAUNCHING, TERMINATING, Action, Hook, Params

HOOK_NAME = re.compile(r"[A-Za-z0-9\-_/]{1,255}")
RESULTS = ("CONTINUE", "ABANDON")


class HooksApi:
    def __init__(self, fleet: Fleet, hooks: Hooks, messaging: Messaging) -> None:
        self._fleet = fleet
        self._hooks = hooks
        self._messaging = messaging
        self.role_delay = 0.0

    def put_lifecycle_hook(self, params: Params) -> None:
        group = self._fleet.group(params["AutoScalingGroupName"])
        old = group.hooks.get(params["LifecycleHookName"])
        if old is None and len(group.hooks) >= MAX_HOOKS:
            raise AwsError(
                "LimitExceeded", f"You may not have more than {MAX_HOOKS} lifecycle hooks per group."
            )
        # An update keeps whatever it does not mention.
        kept = {name: value for name, value in _describe(old).items() if value} if old else {}
        if params.get("NotificationTargetARN") == "":
            kept.pop("RoleARN", None)
        self._hooks.put(group, self.checked(kept | params))

    def delete_lifecycle_hook(self, params: Params) -> None:
        group, name = self._fleet.group(params["AutoScalingGroupName"]), params["LifecycleHookName"]
        if name not in group.hooks:
            raise invalid(f"No Lifecycle Hook found with name '{name}' for group '{group.name}'")
        self._hooks.delete(group, name)

    def describe_lifecycle_hooks(self, params: Params) -> Params:
        group, names = self._fleet.group(params["AutoScalingGroupName"]), params.get("LifecycleHookNames")
        hooks = [hook for hook in group.hooks.values() if not names or hook.name in names]
        return {"LifecycleHooks": [{"AutoScalingGroupName": group.name, **_describe(hook)} for hook in hooks]}

    def record_lifecycle_action_heartbeat(self, params: Params) -> None:
        self._action(params).heartbeats.append(time.time())

    def complete_lifecycle_action(self, params: Params) -> None:
        _one_of(params["LifecycleActionResult"], "LifecycleActionResult", RESULTS)
        self._hooks.complete(self._action(params), params["LifecycleActionResult"])

    def checked(self, spec: Params) -> Hook:
        timeout = spec.get("HeartbeatTimeout", 3600)
        hook = Hook(
            name=spec["LifecycleHookName"],
            transition=spec.get("LifecycleTransition", ""),
            heartbeat_timeout=timeout,
            global_timeout=global_timeout_for(timeout),
            default_result=spec.get("DefaultResult", "ABANDON"),
            target=spec.get("NotificationTargetARN") or None,
            role=spec.get("RoleARN") or None,
            metadata=spec.get("NotificationMetadata") or None,
        )
        if not HOOK_NAME.fullmatch(hook.name):
            raise invalid(f"'LifecycleHookName' must match {HOOK_NAME.pattern}")
        _one_of(hook.transition, "LifecycleTransition", (LAUNCHING, TERMINATING))
        _one_of(hook.default_result, "DefaultResult", RESULTS)
        if not 30 <= timeout <= 7200:
            raise invalid("'HeartbeatTimeout' must be between 30 and 7200 seconds")
        if len(hook.metadata or "") > 4000:
            raise invalid("'NotificationMetadata' must have length less than or equal to 4000")
        self._check_target(hook.target, hook.role)
        return hook

    def _check_target(self, target: str | None, role: str | None) -> None:
        if target and not role:
            raise invalid("'RoleARN' parameter required when 'NotificationTargetARN' parameter is specified.")
        if role and not target:
            raise invalid("'NotificationTargetARN' parameter required when 'RoleARN' parameter is specified.")
        if target and role:
            age = self._messaging.role_age(role)
            if age is None or age < self.role_delay or not self._messaging.accepts(target):
                raise invalid(
                    f"Unable to publish test message to notification target {target} using IAM role {role}. "
                    "Please check your target and role configuration and try to put lifecycle hook again."
                )

    def _action(self, params: Params) -> Action:
        return self._hooks.find(
            params["AutoScalingGroupName"],
            params["LifecycleHookName"],
            params.get("LifecycleActionToken"),
            params.get("InstanceId"),
        )


def _one_of(value: str, name: str, allowed: tuple[str, ...]) -> None:
    if value not in allowed:
        raise invalid(f"'{name}' must be one of: [{', '.join(allowed)}]")


def _describe(hook: Hook) -> Params:
    return {
        "LifecycleHookName": hook.name,
        "LifecycleTransition": hook.transition,
        "NotificationTargetARN": hook.target,
        "RoleARN": hook.role,
        "NotificationMetadata": hook.metadata,
        "HeartbeatTimeout": max(1, math.floor(hook.heartbeat_timeout)),
        "GlobalTimeout": max(1, math.floor(hook.global_timeout)),
        "DefaultResult": hook.default_result,
    }
