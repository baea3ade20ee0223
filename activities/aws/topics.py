"""Checks whether an SNS topic forwards its messages to our queue."""

from activities.aws.clients import Aws, AwsError, pages
from activities.aws.queue import Queue


async def is_subscribed(aws: Aws, queue: Queue, topic: str) -> bool:
    try:
        async for page in pages(aws.call, "sns", "list_subscriptions_by_topic", TopicArn=topic):
            if any(queue.has_arn(item["Endpoint"]) for item in page["Subscriptions"]):
                return True
    except AwsError as error:
        if error.code != "NotFound":
            raise
    return False
