"""Calls the Kubernetes API with plain JSON. The client library supplies only credentials and TLS.

The library's typed models are not used. We read only a few fields, and building whole objects would take most of a
worker's CPU.
"""

import json
import os
import re
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlencode, urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
import yaml
from kubernetes.aio import config
from kubernetes.aio.client.configuration import Configuration
from kubernetes.aio.client.rest import RESTClientObject

from activities.model.errors import Denied, Misconfigured, Unavailable
from activities.model.values import plain

Json = dict[str, Any]

REQUEST_TIMEOUT = 10.0
# Admission webhooks can delay a write, and the API server itself gives up on any request only after 60 s.
WRITE_TIMEOUT = 65.0
_ADMISSION = re.compile(r"admission webhook |failed calling webhook |AdmissionPolicy '|denied (the )?request")
_VERBS = {"GET": "get", "POST": "create", "PATCH": "patch", "DELETE": "delete"}


class Refused(Unavailable):
    """The API server answered with an error. Callers check `code` for the errors that they can handle."""

    def __init__(self, code: int, status: Json) -> None:
        self.code = code
        self.message = plain(str(status.get("message", "")), 500)
        causes = (status.get("details") or {}).get("causes") or []
        self.causes = {cause.get("reason"): plain(cause.get("message", "")) for cause in causes}
        super().__init__(f"the Kubernetes API answered {code}: {self.message}")

    @property
    def by_admission(self) -> bool:
        """Whether a webhook or a policy denied or failed the request. It may give any code, even 404."""
        return bool(_ADMISSION.search(self.message))

    @property
    def is_gone_or_stale(self) -> bool:
        """Whether the object no longer exists, or no longer meets the request's precondition."""
        return self.code in (404, 409) and not self.by_admission


class KubeApi:
    def __init__(self, configuration: Configuration, kubeconfig: str | None) -> None:
        self._configuration = configuration
        self._kubeconfig = kubeconfig
        # Look up the proxy once. Otherwise aiohttp does so for every request, and reads ~/.netrc, in other threads.
        configuration.client_session_kwargs = {"trust_env": False}
        url = urlsplit(configuration.host)
        if not configuration.proxy and not proxy_bypass(url.hostname or ""):
            configuration.proxy = getproxies().get(url.scheme)
        self._rest = RESTClientObject(configuration)

    @classmethod
    async def load(cls, kubeconfig: str | None) -> "KubeApi":
        """Load credentials from the given file, or else from `KUBECONFIG`, the pod or `~/.kube/config`."""
        path = kubeconfig or os.environ.get("KUBECONFIG")
        if not path and "KUBERNETES_SERVICE_HOST" not in os.environ:
            path = str(Path.home() / ".kube" / "config")
        # Every drain holds a watch open, so a pool limit would starve the evictions.
        configuration = Configuration(connection_pool_maxsize=0)
        try:
            await _read_credentials(configuration, path)
            return cls(configuration, path)
        except (
            config.ConfigException,
            OSError,
            yaml.YAMLError,
            ValueError,
            TypeError,
            AttributeError,
        ) as error:
            source = f"the kubeconfig {path}" if path else "the pod's service account token"
            raise Misconfigured(
                f"cannot read {source} ({error}); point --local-mode or KUBECONFIG at a valid kubeconfig"
            ) from error

    async def close(self) -> None:
        await self._rest.close()

    async def call(self, method: str, path: str, body: Json | None = None, **query: str | int) -> Json:
        timeout = REQUEST_TIMEOUT if method == "GET" else WRITE_TIMEOUT
        with _translated():
            async with await self._send(method, path, body, query, timeout) as response:
                answer: Json = json.loads(await response.read())
                return answer

    async def find(self, path: str) -> Json | None:
        try:
            return await self.call("GET", path)
        except Refused as refused:
            if refused.code == 404:
                return None
            raise

    async def pages(self, path: str, **query: str | int) -> AsyncIterator[Json]:
        query.setdefault("limit", 250)
        while True:
            page = await self.call("GET", path, None, **query)
            yield page
            if not page["metadata"].get("continue"):
                return
            query.pop("resourceVersion", None)
            query["continue"] = page["metadata"]["continue"]

    async def watch(self, path: str, seconds: int, **query: str | int) -> AsyncIterator[Json]:
        query |= {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": seconds}
        with _translated():
            async with await self._send("GET", path, None, query, seconds + REQUEST_TIMEOUT) as response:
                async for line in response.content:
                    event = json.loads(line)
                    if event["type"] == "ERROR":
                        raise Refused(event["object"].get("code", 500), event["object"])
                    yield event

    async def _send(
        self, method: str, path: str, body: Json | None, query: dict[str, str | int], timeout: float
    ) -> aiohttp.ClientResponse:
        headers = {"User-Agent": "lifecycle-manager", "Accept": "application/json"}
        if method == "PATCH":
            # A strategic patch adds to a status's list of conditions, which a plain one would replace.
            kind = "strategic-merge" if path.endswith("/status") else "merge"
            headers["Content-Type"] = f"application/{kind}-patch+json"
        if token := await self._configuration.get_api_key_with_prefix("BearerToken", alias="authorization"):
            headers["Authorization"] = token
        url = f"{self._configuration.host.rstrip('/')}{path}{'?' if query else ''}{urlencode(query)}"
        sent = await self._rest.request(  # type: ignore[no-untyped-call]
            method,
            url,
            headers,
            body,
            _request_timeout=aiohttp.ClientTimeout(total=timeout, sock_connect=REQUEST_TIMEOUT),
        )
        response: aiohttp.ClientResponse = sent.response
        if response.status < 300:
            return response
        async with response:
            refused = Refused(response.status, _as_status(await response.text(errors="replace")))
        # Read the kubeconfig again after a 401, since the token from an exec plugin may have expired.
        if refused.by_admission:
            raise refused
        if refused.code == 401 and self._kubeconfig:
            await _read_credentials(self._configuration, self._kubeconfig)
        if refused.code == 403 and " cannot " in refused.message and " resource " in refused.message:
            verb = "watch" if "watch" in query else "list" if "limit" in query else _VERBS[method]
            raise Denied(f"{verb} on {_resource(refused.message)}")
        raise refused


async def _read_credentials(configuration: Configuration, path: str | None) -> None:
    if path:
        if not any(Path(part).expanduser().is_file() for part in path.split(os.pathsep)):
            raise FileNotFoundError("no such file")
        await config.load_kube_config(path, client_configuration=configuration, persist_config=False)  # type: ignore[no-untyped-call]
    else:
        config.load_incluster_config(client_configuration=configuration)  # type: ignore[no-untyped-call]


def _resource(rbac_message: str) -> str:
    return rbac_message.partition(" resource ")[2].split(" ")[0].strip('"')


def _as_status(text: str) -> Json:
    try:
        status = json.loads(text)
    except ValueError:
        status = None
    return status if isinstance(status, dict) else {"message": text}


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except (aiohttp.ClientError, OSError, ValueError, config.ConfigException) as error:
        raise Unavailable(f"the Kubernetes API is unreachable: {str(error) or 'no answer'}") from error
