import pytest
from botocore.exceptions import ClientError


def refusal(call, **params):
    """Return the error with which AWS answers the call."""
    with pytest.raises(ClientError) as caught:
        call(**params)
    return caught.value.response["Error"]
