import pytest

from shirube.memory import LocalMemory
from tests.memory.fake_mem0 import FakeMem0
from tests.support.stores import location, store  # noqa: F401


@pytest.fixture
def memory(store):  # noqa: F811
    return LocalMemory(store)


@pytest.fixture
def mem0_server():
    with FakeMem0() as server:
        yield server
