"""Reads the JSON policies of queues and roles."""

from collections.abc import Mapping, Sequence


def as_sequence(value: object) -> Sequence[object]:
    """Return the value as a list, since a policy may give a single item in place of one."""
    return value if isinstance(value, list) else [] if value is None else [value]


def admits(policy: Mapping[str, object], service: str) -> bool:
    """Return whether a statement allows the service, or everyone. Actions and conditions are not read."""
    return any(
        _includes(statement.get("Principal"), service)
        for statement in as_sequence(policy.get("Statement"))
        if isinstance(statement, dict) and statement.get("Effect") == "Allow"
    )


def _includes(principal: object, service: str) -> bool:
    if not isinstance(principal, dict):
        return principal == "*"
    return service in as_sequence(principal.get("Service")) or "*" in as_sequence(principal.get("AWS"))
