"""The admission webhooks of a chaos run. They admit everything but the requests about chosen instances."""

import math
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from lab.chaos.scale import WEBHOOK_TIMEOUT
from lab.kube import Json
from lab.site import Site
from lab.site.neighbours import Review

Answer = str | Json


@dataclass
class Objection:
    """The answer that requests meet for `seconds` after the first of them."""

    answer: Answer
    seconds: float
    ends: float = math.inf

    def __call__(self, review: Review) -> Answer:
        self.ends = min(self.ends, time.time() + self.seconds)
        return self.answer if time.time() < self.ends else "allow"


def denial(code: int) -> Json:
    return {"allowed": False, "status": {"code": code, "message": "the chaos run does not allow this"}}


class Guards:
    def __init__(self, site: Site) -> None:
        self.evictions: dict[str, Callable[[Review], Answer]] = {}  # The keys are instance ids.
        self.cordons: dict[str, Objection] = {}  # The keys are the names of Nodes.
        self._site = site

    @contextmanager
    def serving(self, kinds: Collection[str]) -> Iterator[None]:
        """Register the webhooks that these kinds of neighbour need. The others would only slow requests."""
        site = self._site
        with ExitStack() as webhooks:
            if any(kind.startswith(("eviction-", "rolling-")) for kind in kinds):
                webhooks.enter_context(site.webhook(self._review_eviction, timeout=WEBHOOK_TIMEOUT))
            if any(kind.startswith("cordon-") for kind in kinds):
                webhooks.enter_context(site.webhook(self._review_node, "nodes", ["UPDATE"]))
            yield

    def _review_eviction(self, review: Review) -> Answer | None:
        pod = next((pod for pod in self._site.records() if pod.name == review.name), None)
        guard = self.evictions.get(pod.instance or "") if pod else None
        return guard(review) if guard else None

    def _review_node(self, review: Review) -> Answer | None:
        guard = self.cordons.get(review.name)
        return guard(review) if guard and review.object["spec"].get("unschedulable") else None
