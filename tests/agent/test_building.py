import subprocess
import sys

import pytest

from shirube import (
    Agent,
    AgentBuilder,
    AgentOptions,
    ConfigError,
    Document,
    Image,
    Message,
    OpenAIProvider,
    run,
)
from shirube.testing import ScriptedProvider
from tests.support import needs
from tests.support.agents import scripted


def ping():
    return "pong"


def pong():
    return "ping"


async def test_the_constructor_create_and_the_builder_make_the_same_agent():
    model = ScriptedProvider(lambda request: "ok")

    async def instructions(ctx):
        return f"Serve {ctx.user_id} of {ctx.features['tenant']}."

    keywords = {"instructions": instructions, "provider": model, "temperature": 0.2}
    more = {"tools": [ping, pong], "features": {"tenant": "acme"}}
    built = (
        Agent.builder()
        .name("a")
        .instructions(instructions)
        .provider(model)
        .temperature(0.2)
        .tool(ping)
        .tools([pong])
        .feature("tenant", "acme")
        .build()
    )
    for agent in (
        Agent("a", **keywords, **more),
        Agent.create(name="a", **keywords, **more),
        built,
    ):
        await run(agent, "go", user_id="ada")
    sent = {(r.instructions, r.temperature, *(t.name for t in r.tools)) for r in model.requests}
    assert sent == {("Serve ada of acme.", 0.2, "ping", "pong")}


def test_the_builder_has_a_method_for_each_keyword():
    keywords = {"name", "instructions", "output", *AgentOptions.__annotations__}
    assert keywords <= set(vars(AgentBuilder))


class Misspelt:
    def on_after_modle(self, ctx, reply): ...


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"max_turn": 3}, "Did you mean 'max_turns'"),
        ({"name": " "}, "needs a name"),
        ({"instructions": ["a"]}, "text, or a function"),
        ({"max_turns": 0}, "at least 1"),
        ({"max_turns": None}, "whole number"),
        ({"timeout": float("nan")}, "above 0"),
        ({"timeout": "60"}, "number"),
        ({"temperature": 7}, "0 to 2"),
        ({"reasoning_effort": "hard"}, "low, medium"),
        ({"retry": {"attempts": 2}}, "max_attempts"),
        ({"retry": 3}, "Retry(...)"),
        ({"tracing": {"on_event": 1}}, "function"),
        ({"tools": ping}, "tools=[...]"),
        ({"tools": [ping, ping]}, "Two tools"),
        ({"handoffs": ["billing"]}, "takes agents"),
        ({"output": {"type": "object"}}, "not a type"),
        ({"output": subprocess.Popen}, "pydantic"),
        ({"plugins": [Misspelt()]}, "Did you mean 'on_after_model'"),
        ({"plugins": [Misspelt]}, "instances"),
        ({"provider": OpenAIProvider, "api_key": None}, "instance"),
        ({"provider": ScriptedProvider([])}, "to the provider itself"),
        ({"model": ScriptedProvider([])}, "provider="),
        ({"model": "local:", "api_key": None}, "HUB_ID"),
        ({"api_key": None}, "OPENAI_API_KEY"),
    ],
)
def test_a_misspelt_or_impossible_option_says_what_to_do(options, advice):
    with pytest.raises(ConfigError) as raised:
        Agent(**{"name": "a", "model": "gpt-6-luna", "api_key": "dummy", **options})
    assert advice in str(raised.value)


@pytest.mark.parametrize(
    ("prompt", "options", "advice"),
    [
        (" ", {}, "empty"),
        (None, {}, "A prompt is text"),
        ([{"role": "user", "content": "hi"}], {}, "history="),
        ([Image("photo.png")], {}, "from_path"),
        ("hi", {"userid": "a"}, "Did you mean 'user_id'"),
        ("hi", {"user_id": 7}, "str(user_id)"),
        ("hi", {"session_id": ""}, "printable"),
        ("hi", {"approval": True}, '"defer"'),
        ("hi", {"history": [{"role": "robot"}]}, "role"),
        ("hi", {"history": [Message("robot", "hi")]}, "role"),
        ("hi", {"history": [Message("user", "a")], "session_id": "s"}, "Drop one"),
    ],
)
async def test_a_bad_argument_to_a_run_says_what_to_do(go, prompt, options, advice):
    with pytest.raises(ConfigError) as raised:
        await go(scripted([])[0], prompt, **options)
    assert advice in str(raised.value)


async def test_images_and_documents_reach_the_model_and_survive_the_store(go, store, tmp_path):
    (tmp_path / "photo.JPG").write_bytes(b"\xff\xd8")
    (tmp_path / "bill.pdf").write_bytes(b"%PDF")
    prompt = [
        "Read these",
        Image.from_path(tmp_path / "photo.JPG"),
        Document.from_path(tmp_path / "bill.pdf"),
    ]
    agent, model = scripted(["ok"], store=store)
    await go(agent, prompt, session_id="s")
    expected = ["Read these", Image(b"\xff\xd8", "image/jpeg"), Document(b"%PDF", name="bill.pdf")]
    assert model.requests[0].messages[0].content == expected
    assert (await store.sessions.read(None, "s"))[0].content == expected


def test_the_type_checker_knows_each_output_type(tmp_path):
    checked = needs.ROOT / "tests/agent/typed_usage.py"
    command = [sys.executable, "-m", "mypy", "--strict", "--cache-dir", needs.ROOT / ".mypy_cache"]
    done = subprocess.run(
        [*command, "--follow-imports=silent", checked], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"system_prompt": "Hi"}, "Did you mean 'instructions'"),
        ({"model": "claude-haiku-5-5"}, 'did you mean "anthropic:claude-haiku-5-5"'),
    ],
)
def test_another_sdks_spelling_gets_ours(options, advice):
    with pytest.raises(ConfigError, match=advice):
        Agent("a", **options)


async def test_memory_with_no_user_is_warned_of_once(caplog):
    agent, _ = scripted(["One.", "Two."], memory=True)
    for _ in range(2):
        await agent.run("Hello")
    assert caplog.text.count("no user_id") == 1


async def test_a_text_file_in_a_prompt_is_read_in_its_encoding_and_masked():
    agent, model = scripted(lambda request: "Read.")
    files = [
        Document("Café: ada@example.com".encode("utf-16"), "text/plain"),
        Document("Café: ada@example.com".encode("cp1252"), "text/plain; charset=windows-1252"),
    ]
    await agent.run(files)
    for file in model.requests[0].messages[0].content:
        assert file.data.decode().startswith("Café: [EMAIL_")
    with pytest.raises(ConfigError, match="audio/wav"):
        await agent.run([Document(b"RIFF", "audio/wav")])
