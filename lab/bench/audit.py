"""A side's Kubernetes requests, from the API server's audit log. Both sides are counted by this code."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from urllib.parse import parse_qs, urlsplit

from lab.kube import Json


@dataclass(frozen=True)
class Request:
    time: float
    kind: str  # Such as "create pods/eviction", or "get /api" for what is no resource.
    name: str
    query: dict[str, list[str]]

    @property
    def reads_every_node(self) -> bool:
        """A watch with no version to start from is sent every object first, and so is a list too."""
        if self.name or "continue" in self.query or self.query.get("limit") == ["1"]:
            return False
        replays = self.query.get("resourceVersion", ["0"]) == ["0"] or "sendInitialEvents" in self.query
        return self.kind == "list nodes" or (self.kind == "watch nodes" and replays)


def requests_since(events: Iterable[Json], began: float) -> list[Request]:
    """A watch is logged when it opens and when it closes, and counts once."""
    requests = {event["auditID"]: _request(event) for event in events}
    return sorted((each for each in requests.values() if each.time >= began), key=lambda each: each.time)


def evictions(requests: Iterable[Request]) -> dict[str, list[float]]:
    """When each pod was asked to leave."""
    times = defaultdict(list)
    for request in requests:
        if request.kind == "create pods/eviction":
            times[request.name].append(request.time)
    return times


def most_within(times: list[float], seconds: float) -> int:
    return max((bisect_left(times, start + seconds) - index for index, start in enumerate(times)), default=0)


def _request(event: Json) -> Request:
    url, target = urlsplit(event["requestURI"]), event.get("objectRef", {})
    resource = "/".join(target[part] for part in ("resource", "subresource") if part in target)
    received = datetime.fromisoformat(event["requestReceivedTimestamp"]).timestamp()
    kind = f"{event['verb']} {resource or url.path}"
    return Request(received, kind, target.get("name", ""), parse_qs(url.query))
