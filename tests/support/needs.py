"""Things from outside the repository. A test that lacks one skips, and in CI that is a failure."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SHARED = Path(os.environ.get("SHIRUBE_TEST_SHARED", ROOT.parent / "shared"))
REQUIRED = bool(os.environ.get("SHIRUBE_TEST_NO_SKIPS"))


def shared(path):
    """A file or folder of the schemas, recordings and data sets that are kept beside the clone."""
    if not (SHARED / path).exists():
        pytest.skip(f"needs ../shared/{path}")
    return SHARED / path


def service(name):
    """The address of POSTGRES, REDIS, TEMPORAL or LLAMA."""
    address = os.environ.get(f"SHIRUBE_TEST_{name}")
    if not address:
        pytest.skip(f"needs SHIRUBE_TEST_{name}: see `make services`")
    return address


def program(name):
    """The path of a program."""
    path = shutil.which(name)
    if not path:
        pytest.skip(f"needs {name} on PATH")
    return path
