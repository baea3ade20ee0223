"""Wakes a resting drain when a budget that blocks it changes. Every replica does this, as the drain's may be dead."""

import asyncio
from contextlib import suppress

from activities.kube.cluster import Cluster
from activities.model.errors import Unavailable
from activities.runtime.tasks import wait_for_event
from worker.temporal import Temporal

# A busy cluster's budgets change all the time, so the Nodes are not read for each change.
SHORTEST_PAUSE, LONGEST_PAUSE = 0.5, 2.0


async def wake_drains(cluster: Cluster, temporal: Temporal) -> None:
    woken: dict[str, dict[str, str]] = {}
    with cluster.budgets.waking(changed := asyncio.Event()):
        while True:
            changed.clear()
            outdated = _outdated_rests(cluster)
            woken = {
                instance_id: rest for instance_id, rest in woken.items() if outdated.get(instance_id) == rest
            }
            with suppress(Unavailable):
                for instance_id in outdated.keys() - woken.keys():
                    await temporal.wake(instance_id)
                    woken[instance_id] = outdated[instance_id]
            await asyncio.sleep(SHORTEST_PAUSE)
            await wait_for_event(changed, LONGEST_PAUSE)


def _outdated_rests(cluster: Cluster) -> dict[str, dict[str, str]]:
    rests = {
        node.instance_id: node.record.rests_on
        for node in cluster.nodes.all()
        if node.record and node.record.rests_on and node.record.notices
    }
    if not (rests and cluster.budgets.loaded):
        return {}
    versions = {f"{budget.namespace}/{budget.name}": budget.version for budget in cluster.budgets.all()}
    return {instance_id: rest for instance_id, rest in rests.items() if not rest.items() <= versions.items()}
