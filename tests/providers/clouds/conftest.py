import azure.identity
import botocore.session
import google.auth
import pytest

from tests.support.cloud import FakeCloud


@pytest.fixture(autouse=True)
def no_real_credentials(monkeypatch):
    """A library that looked for credentials might find some, or call a metadata address."""
    looked = []

    def refuse(*args, **options):
        looked.append(args)
        raise AssertionError("A test looked for real credentials.")

    monkeypatch.setattr(botocore.credentials, "create_credential_resolver", refuse)
    monkeypatch.setattr(google.auth, "default", refuse)
    monkeypatch.setattr(azure.identity, "DefaultAzureCredential", refuse)
    yield
    assert not looked


@pytest.fixture(scope="module")
def running_cloud():
    with FakeCloud() as cloud:
        yield cloud


@pytest.fixture
def cloud(running_cloud):
    running_cloud.reset()
    yield running_cloud
    assert not running_cloud.vendor.rejected
