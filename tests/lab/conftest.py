import pytest

from lab.aws import Cloud


@pytest.fixture
def cloud():
    with Cloud() as running:
        yield running
