"""Defines the findings of `doctor`. Every warning and failure comes with its fix."""

from typing import Literal

from activities.model.errors import Misconfigured
from activities.model.values import Value


class Finding(Value):
    status: Literal["ok", "warning", "failed"]
    check: str
    finding: str
    fix: str = ""


def ok(check: str, finding: str) -> Finding:
    return Finding(status="ok", check=check, finding=finding)


def warning(check: str, finding: str, fix: str) -> Finding:
    """Report a problem with which terminations still work, but less safely or less well."""
    return Finding(status="warning", check=check, finding=finding, fix=fix)


def failed(check: str, finding: str, fix: str) -> Finding:
    """Report a problem with which an instance could go without a drain, or wait for one that never comes."""
    return Finding(status="failed", check=check, finding=finding, fix=fix)


def misconfigured(check: str, error: Misconfigured) -> Finding:
    return failed(check, *error.cause_and_fix)
