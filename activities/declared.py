"""A lifecycle hook as the settings file declares it, with Cluster API's fields."""

from pydantic import ConfigDict

from activities.values import Value


class DeclaredHook(Value):
    model_config = ConfigDict(extra="forbid")

    name: str
    answer: bool = False  # It is ours to heartbeat and complete, whatever its name and its route.
