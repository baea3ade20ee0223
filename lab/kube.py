"""An administrator's client for the lab's API server.

It works on paths and plain JSON, so what a test asserts does not pass through the library that the product
uses, and thousands of pods cost no model objects.
"""

import json
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import urllib3

Json = dict[str, Any]
Items = list[Json]

MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"
WATCH_SECONDS = 300


class KubeError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"{status}: {message}")
        self.status = status


class Kube:
    def __init__(
        self, url: str, token: str, ca: Path, run: Callable[..., subprocess.CompletedProcess[str]]
    ) -> None:
        self.url = url
        self._run = run
        self._authorization = f"Bearer {token}"
        self._pool = urllib3.PoolManager(ca_certs=str(ca), maxsize=32, retries=False, timeout=60)

    def get(self, path: str) -> Json | None:
        return self._unless_missing("GET", path)

    def list(self, path: str, **params: str | int) -> Items:
        items: Items = self.request("GET", f"{path}?{urlencode(params)}")["items"]
        return items

    def create(self, path: str, body: Json) -> Json:
        return self.request("POST", path, body)

    def patch(self, path: str, body: Json, content_type: str = MERGE_PATCH) -> Json:
        """Merge `body` into the object: None removes a key, and a list is replaced whole."""
        return self.request("PATCH", path, body, content_type)

    def delete(self, path: str, **options: object) -> Json | None:
        """Delete an object or a collection, with DeleteOptions. Returns None if it was gone already."""
        return self._unless_missing("DELETE", path, options or None)

    def kubectl(self, *args: str, input: str | None = None) -> subprocess.CompletedProcess[str]:
        return self._run("kubectl", *args, input=input)

    def ready(self) -> bool:
        try:
            return self._send("GET", "/readyz").status == 200
        except urllib3.exceptions.HTTPError:
            return False

    def request(
        self, method: str, path: str, body: Json | None = None, content_type: str = "application/json"
    ) -> Json:
        response = self._send(method, path, body, content_type)
        if response.status >= 300:
            raise KubeError(response.status, f"{method} {path}: {response.data.decode(errors='replace')}")
        answer: Json = response.json()
        return answer

    def watch(self, path: str, version: str) -> Iterator[Json]:
        """Yield the events after `version` until the server ends the watch."""
        query = {"watch": 1, "resourceVersion": version, "allowWatchBookmarks": 1}
        response = self._pool.request(
            "GET",
            f"{self.url}{path}?{urlencode(query)}&timeoutSeconds={WATCH_SECONDS}",
            headers={"Authorization": self._authorization},
            preload_content=False,
            timeout=WATCH_SECONDS + 30,
        )
        try:
            if response.status != 200:
                raise KubeError(response.status, f"watch {path}")
            for line in response:
                event = json.loads(line)
                if event["type"] == "ERROR":
                    raise KubeError(event["object"]["code"], event["object"]["message"])
                yield event
        finally:
            response.close()

    def close(self) -> None:
        self._pool.clear()

    def _unless_missing(self, method: str, path: str, body: Json | None = None) -> Json | None:
        try:
            return self.request(method, path, body)
        except KubeError as error:
            if error.status == 404:
                return None
            raise

    def _send(
        self, method: str, path: str, body: Json | None = None, content_type: str = "application/json"
    ) -> urllib3.BaseHTTPResponse:
        headers = {"Authorization": self._authorization, "Content-Type": content_type}
        data = None if body is None else json.dumps(body)
        return self._pool.request(method, self.url + path, body=data, headers=headers)


def is_ready(pod_or_node: Json | None) -> bool:
    conditions = (pod_or_node or {}).get("status", {}).get("conditions", [])
    return any(each["type"] == "Ready" and each["status"] == "True" for each in conditions)
