"""A slow service must not hold a worker's few workflow tasks."""

import pytest

from activities.model.errors import Unavailable
from activities.runtime.local_attempts import LocalAttempts


def test_after_a_timeout_only_that_activity_is_left_to_be_scheduled():
    attempts, tried = LocalAttempts(), []
    with pytest.raises(TimeoutError), attempts.trying("cordon"):
        raise TimeoutError

    with pytest.raises(Unavailable), attempts.trying("cordon"):
        tried.append("cordon")
    with attempts.trying("heartbeat"):
        tried.append("heartbeat")

    assert tried == ["heartbeat"]
