"""The tag on the queue by which `unenroll` stops workers from putting hooks back.

Deleting the Schedule is not enough, because every worker that starts creates it again.
"""

from activities.aws.clients import Aws
from activities.aws.queue import Queue

UNENROLLED_TAG = "lifecycle-manager/unenrolled"


async def is_unenrolled(aws: Aws, queue: Queue) -> bool:
    reply = await aws.call("sqs", "list_queue_tags", QueueUrl=queue.url)
    return UNENROLLED_TAG in reply.get("Tags", {})


async def stop_syncing(aws: Aws, queue: Queue) -> None:
    await aws.call("sqs", "tag_queue", QueueUrl=queue.url, Tags={UNENROLLED_TAG: "true"})


async def resume_syncing(aws: Aws, queue: Queue) -> None:
    if await is_unenrolled(aws, queue):
        await aws.call("sqs", "untag_queue", QueueUrl=queue.url, TagKeys=[UNENROLLED_TAG])
