"""Reads what the workers asked to change about pods and Nodes from the API server's audit log."""

from datetime import datetime

from lab.chaos.evidence import Removal, Touch
from lab.site import Site

WRITES = ("create", "update", "patch", "delete")


def touches(site: Site) -> list[Touch]:
    found = []
    for event in site.lab.audit_events(mentioning=site.name):
        target, status = event.get("objectRef", {}), event.get("responseStatus", {}).get("code")
        is_write = event["verb"] in WRITES and target.get("resource") in ("pods", "nodes")
        if status and is_write and site.name in event["user"]["username"]:
            arrived = datetime.fromisoformat(event["requestReceivedTimestamp"]).timestamp()
            resource = "/".join(target[part] for part in ("resource", "subresource") if part in target)
            found.append(Touch(arrived, event["verb"], resource, target.get("name", ""), status))
    return found


def removals(writes: list[Touch]) -> list[Removal]:
    return [
        Removal(write.time, write.name, write.verb == "delete", write.status)
        for write in writes
        if (write.verb, write.resource) in (("delete", "pods"), ("create", "pods/eviction"))
    ]
