"""Decides whose hook and whose instance something is, without a call to any service."""

from collections.abc import Mapping
from fnmatch import fnmatchcase

from activities.model.policy import has_tag
from activities.model.values import Value

CLUSTER_TAG = "kubernetes.io/cluster/"


def is_queue(target: str | None) -> bool:
    return ":sqs:" in (target or "")


def is_our_hook(target: str | None, *, leads_to_our_queue: bool, is_claimed: bool) -> bool:
    """Whether workers answer a hook with this notification target.

    `leads_to_our_queue` says that the target is our queue, or a topic to which our queue is subscribed.
    `is_claimed` says that `--hook-name` or the settings file names the hook. A claim does not count for a hook that
    targets another queue, because that queue has a reader of its own.
    """
    return leads_to_our_queue or (is_claimed and not is_queue(target))


class Scope(Value):
    """The settings that say what is ours."""

    cluster_name: str | None = None
    hook_names: tuple[str, ...] = ()
    managed_tag: str | None = None

    def names_hook(self, name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in self.hook_names)

    def owns(self, *, is_node: bool, tags: Mapping[str, str], targets_our_queue: bool) -> bool | None:
        """Whether an instance is ours. None means that it is not yet, but would be if its Node registered."""
        if self.managed_tag and not has_tag(tags, self.managed_tag):
            return False
        clusters = {key.removeprefix(CLUSTER_TAG) for key in tags if key.startswith(CLUSTER_TAG)}
        if is_node or self.cluster_name in clusters:
            return True
        if self.cluster_name and clusters:
            return False
        return targets_our_queue or None
