"""Posts the progress of terminations to a webhook. No step of a termination waits for the post."""

from http import HTTPStatus
from typing import Literal

from activities.model.errors import Misconfigured, Unavailable
from activities.model.values import Instant, Value, plain
from activities.outbound.gate_client import post_json

TIMEOUT = 5.0

WebhookFormat = Literal["json", "slack"]


class News(Value):
    event: Literal["started", "blocked", "forced", "finished", "held"]
    key: str  # A repeated delivery has the same key.
    time: Instant
    text: str
    instance_id: str | None = None
    node: str | None = None
    group: str | None = None
    result: str | None = None
    pods: tuple[str, ...] = ()


class Webhook:
    def __init__(self, url: str | None, style: WebhookFormat, cluster: str | None) -> None:
        self.is_set = url is not None
        self._url = url
        self._style = style
        self._cluster = cluster

    async def send(self, news: News) -> None:
        if self._url is None:
            return
        body = news.model_dump(mode="json") | {"cluster": self._cluster}
        if self._style == "slack":
            body = _for_slack(f"[{self._cluster}] {news.text}" if self._cluster else news.text)
        status = await post_json(self._url, body, {}, TIMEOUT)
        if status >= 500 or status in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS):
            raise Unavailable(f"the webhook answered HTTP {status}")
        if status >= 300:
            raise Misconfigured(
                f"the webhook answered HTTP {status}; check --webhook-url and --webhook-format"
            )


def _for_slack(text: str) -> dict[str, object]:
    # Slack reads &, < and > as parts of mentions and links even when markup is off.
    escaped = plain(text, 2000).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return {"text": escaped, "mrkdwn": False, "unfurl_links": False}
