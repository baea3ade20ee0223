"""Carries out a group's plan, in an order that is safe to interrupt between any two calls.

A hook is marked before it is made and unmarked after it is removed. So one of ours is never without its mark,
and a mark that is left alone is dropped, or given its hook, by the next pass.
"""

from collections.abc import Callable
from contextlib import suppress

from activities.errors import Denied, Unavailable
from activities.hooks.groups import Group, Groups
from activities.hooks.plan import Action, Change

Planner = Callable[[Group], list[Change]]


async def apply_plan(groups: Groups, group: Group, planner: Planner) -> list[Change]:
    """What became of each change. One that fails is reported as such; only a missing permission is raised."""
    outcomes: list[Change] = []
    for change in planner(group):
        if change.action == Action.REMOVE and any(each.action == Action.FAILED for each in outcomes):
            detail = "it stays until the group's other changes have worked, as one may be its successor"
            outcomes.append(change.model_copy(update={"action": Action.WAIT, "detail": detail}))
            continue
        try:
            outcomes += await _apply(groups, change, planner) if change.writes else [change]
        except Denied:
            raise
        except Unavailable as error:
            outcomes.append(change.model_copy(update={"action": Action.FAILED, "detail": str(error)}))
    return outcomes


async def _apply(groups: Groups, planned: Change, planner: Planner) -> list[Change]:
    # In a large account the plan is minutes old: an instance may be waiting by now, or the group be gone.
    group = await groups.named(planned.group)
    change = next((c for c in planner(group) if c.mark == planned.mark), None) if group else None
    if group is None or change is None:
        return []
    assert change.mark
    match change.action:
        case Action.CREATE:
            await _create(groups, group, change)
        case Action.UPDATE:
            assert change.spec
            await groups.put_hook(group, change.hook, change.spec)
        case Action.REMOVE:
            await groups.delete_hook(group.name, change.hook)
            await groups.unmark(group.name, change.mark)
        case Action.FORGET:
            await groups.unmark(group.name, change.mark)
    return [change]


async def _create(groups: Groups, group: Group, change: Change) -> None:
    assert change.mark and change.spec
    await groups.mark(group.name, change.mark)
    try:
        await groups.put_hook(group, change.hook, change.spec)
    except Unavailable:
        # Left there, the mark would claim a hook that someone else makes under this name later.
        with suppress(Unavailable):
            if (now := await groups.named(group.name)) and change.hook not in now.hooks:
                await groups.unmark(group.name, change.mark)
        raise
