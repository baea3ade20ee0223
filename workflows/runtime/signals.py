"""Reads an operator's signal. Any payload is accepted: none, a string, an object, or something unreadable."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

from pydantic import BaseModel
from temporalio.common import RawValue

from activities.model.values import parse_duration, plain
from workflows.runtime.contract import SignalName, Step

M = TypeVar("M", bound=BaseModel)

# A larger payload is not decoded, so that it cannot stall the run.
LARGEST_PAYLOAD = 64 * 1024


@dataclass(frozen=True)
class OperatorSignal:
    order: SignalName
    reason: str = ""
    step: Step | None = None
    seconds: float | None = None
    request: str | None = None
    group: str | None = None  # The group to hold or resume. The slot workflow passes it on to the runs.

    def __str__(self) -> str:
        return f"{self.order} ({self.reason})" if self.reason else str(self.order)


def decode(payloads: Sequence[RawValue]) -> object:
    """The first payload as JSON, else as text."""
    data = payloads[0].payload.data if payloads else b""
    if 0 < len(data) <= LARGEST_PAYLOAD:
        with suppress(ValueError, RecursionError):
            return json.loads(data)
    return data[:1000].decode(errors="replace") or None


def decode_as(model: type[M], payloads: Sequence[RawValue]) -> M:
    """Raises ValueError. For the signals that workers send, which someone may also send by hand."""
    return model.model_validate_json(payloads[0].payload.data if payloads else b"")


def read_signal(name: str, payload: object) -> OperatorSignal:
    """Raises ValueError where acting on a guess could do harm."""
    if (word := name.strip().lower()) not in tuple(SignalName):
        raise ValueError(f"no such signal; use one of {', '.join(SignalName)}")
    order = SignalName(word)
    fields = dict(payload) if isinstance(payload, dict) else _as_fields(order, payload)
    step = _step(fields.pop("step")) if order == SignalName.SKIP and fields.get("step") else None
    seconds = None
    if order == SignalName.EXTEND and (
        key := next((k for k in ("duration", "seconds") if k in fields), None)
    ):
        seconds = parse_duration(fields.pop(key))
    request, group = (fields.pop(key, None) for key in ("id", "group"))
    if not isinstance(group, str | None):
        raise ValueError("group must be text")
    reason = [_text(fields.pop("reason"))] if fields.get("reason") else []
    reason += [
        f"{key}: {_text(value)}" for key, value in list(fields.items())[:10] if value not in (None, "")
    ]
    return OperatorSignal(
        order, plain("; ".join(reason)), step, seconds, plain(_text(request), 64) if request else None, group
    )


def _as_fields(order: SignalName, payload: object) -> dict[str, object]:
    with suppress(ValueError):
        if order == SignalName.SKIP:
            return {"step": _step(payload)}
        if order == SignalName.EXTEND:
            return {"duration": parse_duration(payload)}
    return {"reason": payload}


def _step(value: object) -> Step:
    name = value.strip().lower().replace("_", "-").replace(" ", "-") if isinstance(value, str) else None
    if name not in tuple(Step):
        raise ValueError(f"no such step; use one of {', '.join(s for s in Step if s != Step.DONE)}")
    return Step(name)


def _text(value: object) -> str:
    if isinstance(value, dict | list) and any(isinstance(item, dict | list) for item in _items(value)):
        return "(nested data)"  # It may be too deep to print.
    return str(value)


def _items(value: dict[object, object] | list[object]) -> list[object]:
    return list(value.values()) if isinstance(value, dict) else value
