"""The reasons for which an instance has to be drained, however they reached us."""

from enum import StrEnum
from typing import Annotated

from pydantic import Field

from activities.values import Instant, Value

InstanceId = Annotated[str, Field(pattern=r"^i-[0-9a-f]{8,32}$")]


class Cause(StrEnum):
    HOOK = "hook"
    SPOT = "spot"


class Hook(Value):
    """One lifecycle action. The bounds are those of the Auto Scaling API."""

    group: str = Field(pattern=r"^[^\x00-\x1f]{1,255}$")
    name: str = Field(pattern=r"^[A-Za-z0-9\-_/]{1,255}$")
    token: str | None = Field(None, pattern=r"^[!-~]{36}$")
    metadata: str | None = Field(None, max_length=4000)


class Notice(Value):
    cause: Cause
    instance_id: InstanceId
    time: Instant
    hook: Hook | None = None
    deadline: Instant | None = None
    may_return: bool = False  # The instance goes to a warm pool, stops or hibernates: its Node is kept.

    @property
    def key(self) -> str:
        """Equal for two deliveries of one event."""
        if self.hook:
            return f"{self.instance_id}/{self.hook.name}/{self.hook.token or round(self.time)}"
        return f"{self.instance_id}/{self.cause}/{round(self.time)}"

    @property
    def title(self) -> str:
        return f"hook {self.hook.name}" if self.hook else f"{self.cause} notice"
