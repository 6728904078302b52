import pytest

from tests.knowledge.files import DISCOUNTS, RETURNS, SHIPPING, write


@pytest.fixture
def folder(tmp_path):
    files = {"returns.md": RETURNS, "abroad/shipping.md": SHIPPING, "discounts.md": DISCOUNTS}
    return write(tmp_path / "help", files)
