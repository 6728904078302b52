from types import SimpleNamespace

import pytest

from shirube import ModelError
from shirube.testing import ScriptedProvider
from tests.support.agents import _plain, _streamed, _sync


async def _resumed(agent, prompt, **options):
    """A first attempt dies with its prompt saved, and a second takes the run up."""
    options.setdefault("run_id", f"{id(options)}-{prompt[:20]}-{id(agent)}")
    broken = ScriptedProvider([ModelError("down", kind="auth")])
    with pytest.raises(ModelError, match="down"):
        await agent.replace(provider=broken, middleware=[], fallback=None).run(prompt, **options)
    return await agent.run(prompt, **options)


@pytest.fixture(
    params=[_plain, _sync, _streamed, _resumed], ids=["async", "sync", "stream", "resumed"]
)
def go(request):
    return request.param


@pytest.fixture
def made():
    """`made(prepare=...)` is middleware with those methods."""
    return SimpleNamespace
