import pytest

from tests.support.vendor import FORMATS, FakeVendor


@pytest.fixture(scope="module")
def running_vendor():
    with FakeVendor() as vendor:
        yield vendor


@pytest.fixture
def vendor(running_vendor):
    running_vendor.reset()
    running_vendor.strict = True
    yield running_vendor
    assert not running_vendor.rejected


@pytest.fixture(params=FORMATS)
def format(request):
    return request.param


@pytest.fixture
def provider(vendor, format):
    return vendor.provider(format)


@pytest.fixture(params=[False, True], ids=["plain", "streamed"])
def stream(request):
    return request.param
