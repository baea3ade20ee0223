import pytest

from lab.site import Release


@pytest.fixture
def release(site):
    with Release(site) as release:
        yield release
