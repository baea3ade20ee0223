"""Reads the Kubernetes requests of the product or the baseline from the API server's audit log."""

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
    kind: str  # An example is "create pods/eviction", or "get /api" for a path that is no resource.
    name: str
    query: dict[str, list[str]]

    @property
    def reads_every_node(self) -> bool:
        """A watch with no resource version is first sent every object, so it counts as a list too."""
        if self.name or "continue" in self.query or self.query.get("limit") == ["1"]:
            return False
        replays = self.query.get("resourceVersion", ["0"]) == ["0"] or "sendInitialEvents" in self.query
        return self.kind == "list nodes" or (self.kind == "watch nodes" and replays)


def requests_since(events: Iterable[Json], began: float) -> list[Request]:
    """Return the requests since that time. A watch is logged when it opens and closes, but counts once."""
    requests = {event["auditID"]: _request(event) for event in events}
    return sorted((each for each in requests.values() if each.time >= began), key=lambda each: each.time)


def evictions(requests: Iterable[Request]) -> dict[str, list[float]]:
    """Return the times at which each pod's eviction was requested."""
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
