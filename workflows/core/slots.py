"""Which claims get a drain slot, and what the others are told."""

from collections import Counter
from collections.abc import Sequence

from activities.model.slots import Answer, Claim

MOST_HOLDERS_NAMED = 5


def next_in_line(claims: Sequence[Claim]) -> list[Claim]:
    """Returns the waiting claims that fit now, oldest first. A full group does not hold up the others."""
    holders = Counter(claim.group for claim in claims if claim.state == "holding")
    granted, taken = [], holders.total()
    # Keep this loop cheap: it runs for each change to the queue, and for all of them again in a replay.
    for claim in claims:
        if taken >= claim.limit or claim.state != "waiting":
            continue
        if claim.group_limit is None or holders[claim.group] < claim.group_limit:
            granted.append(claim)
            holders[claim.group] += 1
            taken += 1
    return granted


def is_overtaken(claim: Claim, known: Claim | None) -> bool:
    """A worker that was frozen or cut off can deliver a claim after its run has sent a newer one."""
    return known is not None and known.run_id == claim.run_id and known.ticket > claim.ticket


def explain_wait(claim: Claim, holders: Sequence[Claim]) -> Answer:
    in_group = [holder for holder in holders if holder.group == claim.group]
    if claim.group_limit is not None and len(in_group) >= claim.group_limit:
        holders, limit = in_group, f"{claim.group_limit} for group {claim.group}"
    else:
        limit = f"{claim.limit} for the cluster"
    behind = tuple(holder.label for holder in holders[:MOST_HOLDERS_NAMED])
    return Answer(ticket=claim.ticket, behind=behind, limit=limit)
