"""Compares the declared hooks with those in AWS, and makes AWS match unless this is a dry run."""

from functools import partial

from activities.aws.patient import PatientAws
from activities.aws.queue import find_queue
from activities.hooks.apply import apply_plan
from activities.hooks.definitions import Definitions
from activities.hooks.plan import Action, concerns, plan_declared
from activities.hooks.switch import resume_syncing
from worker.commands.enrollment.report import Report
from worker.connections import open_aws
from worker.settings import Settings


async def reconcile(settings: Settings, report: Report, *, dry_run: bool) -> None:
    aws = open_aws(settings, PatientAws)
    queue, definitions = await find_queue(aws, settings.queue_name), Definitions(aws)
    planner = partial(plan_declared, rules=settings.groups, queue=queue.name)
    chosen = await definitions.chosen(partial(concerns, rules=settings.groups, queue=queue.name))
    if not dry_run:
        await resume_syncing(aws, queue)
    for group in chosen:
        report.add_hooks(planner(group) if dry_run else await apply_plan(definitions, group, planner))
    for index, rule in enumerate(settings.groups):
        if rule.lifecycle_hooks and not any(rule.matches(group.name, group.tags) for group in chosen):
            report.add(Action.KEEP, "entry", f"groups[{index}]", f"it matches no group in {queue.region}")
