"""Decodes the payloads of signals. Workflows take them raw, because a typed handler drops a bad one unseen."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import TypeVar

from pydantic import BaseModel
from temporalio import workflow
from temporalio.common import RawValue

from workflows.runtime.operator_signals import OperatorSignal, near_miss, read_signal
from workflows.runtime.patches import Patch

M = TypeVar("M", bound=BaseModel)

# A larger payload is not decoded, so that it cannot stall the run.
LARGEST_PAYLOAD = 64 * 1024


def decode(payloads: Sequence[RawValue]) -> object:
    """Returns the first payload as JSON, or else as text."""
    data = payloads[0].payload.data if payloads else b""
    if 0 < len(data) <= LARGEST_PAYLOAD:
        with suppress(ValueError, RecursionError):
            return json.loads(data)
    return data[:1000].decode(errors="replace") or None


def decode_as(model: type[M], payloads: Sequence[RawValue]) -> M:
    """Decodes a signal that workers send. Raises ValueError, because someone may also send it by hand."""
    return model.model_validate_json(payloads[0].payload.data if payloads else b"")


def decode_operator_signal(
    name: str, payloads: Sequence[RawValue], *, for_groups: bool = False
) -> OperatorSignal:
    """Raises ValueError where acting on a guess could do harm."""
    signal = read_signal(name, payload := decode(payloads))
    if (mistake := near_miss(signal, payload, for_groups=for_groups)) and workflow.patched(Patch.NEAR_MISSES):
        raise ValueError(mistake)
    return signal
