"""Finds the SQS queue that a deployment reads. The deployment's names in Temporal are derived from it."""

from urllib.parse import urlsplit

from activities.aws.clients import Aws, AwsError
from activities.model.errors import Denied, Misconfigured
from activities.model.values import Value

_MISSING = {"AWS.SimpleQueueService.NonExistentQueue", "QueueDoesNotExist", "InvalidParameterValue"}
_BAD_CREDENTIALS = {"InvalidClientTokenId", "SignatureDoesNotMatch", "UnrecognizedClientException"}


class Queue(Value):
    name: str
    region: str
    url: str

    @property
    def account(self) -> str:
        return urlsplit(self.url).path.strip("/").split("/")[-2]

    def has_arn(self, arn: str | None) -> bool:
        return arn is not None and arn.endswith(f":sqs:{self.region}:{self.account}:{self.name}")


async def find_queue(aws: Aws, name: str) -> Queue:
    assert aws.region
    try:
        reply = await aws.call("sqs", "get_queue_url", QueueName=name)
    except Denied as denied:
        raise Misconfigured(
            f"these credentials may not look up the queue {name}; grant {denied.permission}"
        ) from denied
    except AwsError as error:
        if error.code in _MISSING:
            raise Misconfigured(
                f"there is no SQS queue {name} in {aws.region}; create it, or correct --queue-name or --region"
            ) from error
        if error.code in _BAD_CREDENTIALS:
            raise Misconfigured(f"AWS rejects the credentials ({error.code}); supply valid ones") from error
        raise
    return Queue(name=name, region=aws.region, url=reply["QueueUrl"])
