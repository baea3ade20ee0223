"""The script that people write today: long-poll SQS, `kubectl drain`, complete the hook.

It is a program of its own, and shares no code with the product or the lab. It is given every advantage that
such a script can have: it takes only as many messages as it can start on, so that its processes share the work;
it names the node without asking Kubernetes; and it neither heartbeats nor deletes the Node.

Usage: python -P baseline.py QUEUE_URL DRAINS_AT_ONCE KUBECTL_CACHE_FOLDER
"""

import json
import subprocess
import sys
import threading
from typing import Any

import boto3
from botocore.config import Config

BATCH = 10  # SQS returns at most this many messages at once.
DRAIN_SECONDS = 900


class Drainer:
    def __init__(self, queue: str, at_once: int, cache: str) -> None:
        config = Config(max_pool_connections=at_once + 1)
        self._sqs: Any = boto3.client("sqs", config=config)
        self._ec2: Any = boto3.client("ec2", config=config)
        self._autoscaling: Any = boto3.client("autoscaling", config=config)
        self._queue = queue
        self._cache = cache
        self._free = threading.Semaphore(at_once)

    def serve(self) -> None:
        print("polling", flush=True)
        while True:
            self._free.acquire()
            room = 1
            while room < BATCH and self._free.acquire(blocking=False):
                room += 1
            messages = self._sqs.receive_message(
                QueueUrl=self._queue,
                MaxNumberOfMessages=room,
                WaitTimeSeconds=20,
                VisibilityTimeout=DRAIN_SECONDS,
            ).get("Messages", [])
            for message in messages:
                threading.Thread(target=self._handle, args=(message,)).start()
            for _ in range(room - len(messages)):
                self._free.release()

    def _handle(self, message: dict[str, str]) -> None:
        try:
            hook = json.loads(message["Body"])
            if hook.get("LifecycleTransition") == "autoscaling:EC2_INSTANCE_TERMINATING":
                self._drain(hook["EC2InstanceId"])
                self._autoscaling.complete_lifecycle_action(
                    AutoScalingGroupName=hook["AutoScalingGroupName"],
                    LifecycleHookName=hook["LifecycleHookName"],
                    LifecycleActionToken=hook["LifecycleActionToken"],
                    LifecycleActionResult="CONTINUE",
                )
            self._sqs.delete_message(QueueUrl=self._queue, ReceiptHandle=message["ReceiptHandle"])
        finally:
            self._free.release()

    def _drain(self, instance_id: str) -> None:
        [reservation] = self._ec2.describe_instances(InstanceIds=[instance_id])["Reservations"]
        node = reservation["Instances"][0]["PrivateDnsName"]
        options = ["--ignore-daemonsets", "--delete-emptydir-data", "--force", f"--timeout={DRAIN_SECONDS}s"]
        subprocess.run(["kubectl", "drain", node, *options, f"--cache-dir={self._cache}"], check=True)


if __name__ == "__main__":
    Drainer(sys.argv[1], int(sys.argv[2]), sys.argv[3]).serve()
