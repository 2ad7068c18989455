import pytest

from support.answers import PROTOCOLS


@pytest.fixture(params=PROTOCOLS, ids=repr)
def protocol(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def stream(request):
    return request.param
