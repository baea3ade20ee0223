"""Queues in the simulated AWS stay correct under many pollers."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from lab.aws import Cloud
from lab.waiting import until
from tests.lab.refusals import refusal


@pytest.fixture
def queue(cloud):
    return cloud.create_queue("hooks")


@pytest.fixture
def sqs(cloud):
    return cloud.client("sqs")


def test_a_long_poll_wakes_for_a_message_of_the_largest_size(cloud, queue, sqs):
    body = "x" * 2**20
    with ThreadPoolExecutor() as pool:
        poll = pool.submit(sqs.receive_message, QueueUrl=queue.url, WaitTimeSeconds=20)
        until(lambda: cloud.calls_to("ReceiveMessage"))
        cloud.send(queue, body)
        assert poll.result(timeout=10)["Messages"][0]["Body"] == body


def test_a_message_that_is_not_deleted_comes_again(cloud, queue, sqs):
    sqs.send_message(QueueUrl=sqs.get_queue_url(QueueName="hooks")["QueueUrl"], MessageBody="hello")
    [first] = sqs.receive_message(QueueUrl=queue.url)["Messages"]
    assert "Messages" not in sqs.receive_message(QueueUrl=queue.url)
    assert cloud.queue_depth(queue) == 1

    sqs.change_message_visibility(
        QueueUrl=queue.url, ReceiptHandle=first["ReceiptHandle"], VisibilityTimeout=1
    )
    reply = sqs.receive_message(QueueUrl=queue.url, WaitTimeSeconds=10, MessageSystemAttributeNames=["All"])

    [second] = reply["Messages"]
    assert second["Attributes"]["ApproximateReceiveCount"] == "2"
    for message in (second, first):
        sqs.delete_message(QueueUrl=queue.url, ReceiptHandle=message["ReceiptHandle"])
    assert cloud.queue_depth(queue) == 0


def test_concurrent_pollers_get_each_message_once(cloud, queue, sqs):
    for number in range(500):
        cloud.send(queue, str(number))

    def consume(_):
        seen = []
        while batch := sqs.receive_message(QueueUrl=queue.url, MaxNumberOfMessages=10).get("Messages"):
            seen += [int(message["Body"]) for message in batch]
            entries = [
                {"Id": message["Body"], "ReceiptHandle": message["ReceiptHandle"]} for message in batch
            ]
            assert not sqs.delete_message_batch(QueueUrl=queue.url, Entries=entries)["Failed"]
        return seen

    with ThreadPoolExecutor(8) as pool:
        assert sorted(number for seen in pool.map(consume, range(8)) for number in seen) == list(range(500))
    assert cloud.queue_depth(queue) == 0


def test_mistakes_get_the_errors_of_sqs(cloud, queue, sqs):
    with pytest.raises(sqs.exceptions.QueueDoesNotExist):
        sqs.receive_message(QueueUrl=queue.url + "-typo")
    with pytest.raises(sqs.exceptions.QueueDoesNotExist):
        sqs.get_queue_url(QueueName="typo")
    assert cloud.calls_to("GetQueueUrl")[0].error
    assert (
        refusal(sqs.receive_message, QueueUrl=queue.url, WaitTimeSeconds=21)["Code"]
        == "InvalidParameterValue"
    )
    reply = sqs.delete_message_batch(QueueUrl=queue.url, Entries=[{"Id": "a", "ReceiptHandle": "nonsense"}])
    assert reply["Failed"][0]["Code"] == "ReceiptHandleIsInvalid"


def test_a_subscription_made_through_the_api_delivers(cloud, queue, sqs):
    sns = cloud.client("sns")
    topic = sns.create_topic(Name="hooks")["TopicArn"]
    sns.subscribe(
        TopicArn=topic, Protocol="sqs", Endpoint=queue.arn, Attributes={"RawMessageDelivery": "true"}
    )

    sns.publish(TopicArn=topic, Message="hello")

    assert sqs.receive_message(QueueUrl=queue.url)["Messages"][0]["Body"] == "hello"
    assert cloud.calls_to("Subscribe")[0].params["Attributes"] == {"RawMessageDelivery": "true"}


def test_two_clouds_share_no_queues(queue):
    with Cloud() as other:
        assert not other.client("sqs").list_queues().get("QueueUrls")
