"""Makes botocore clients and API models for the lab, without reading the user's AWS profile."""

import functools
import os
import threading
from typing import Any

import botocore.session
from botocore.config import Config

SECRET = "lab"

# Sessions are not thread safe, but sharing one saves parsing EC2's large model more than once.
_lock = threading.Lock()
_session = botocore.session.Session(
    session_vars={
        "defaults_mode": (None, None, "legacy", None),  # "auto" would ask the metadata service.
        "profile": (None, None, None, None),
        "config_file": (None, None, os.devnull, None),
        "credentials_file": (None, None, os.devnull, None),
    }
)


@functools.cache
def service_model(service: str) -> Any:
    with _lock:
        return _session.get_service_model(service)


def client(service: str, endpoint: str, access_key: str, region: str) -> Any:
    config = Config(retries={"total_max_attempts": 1}, proxies={}, max_pool_connections=32)
    with _lock:
        return _session.create_client(
            service,
            region_name=region,
            endpoint_url=endpoint,
            aws_access_key_id=access_key,
            aws_secret_access_key=SECRET,
            config=config,
        )


def environment(endpoint: str, access_key: str, region: str) -> dict[str, str]:
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_REGION": region,
        "AWS_DEFAULT_REGION": region,
        "AWS_ACCESS_KEY_ID": access_key,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }
