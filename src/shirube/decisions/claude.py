"""Decisions by the Claude Agent SDK, whose CLI runs as a child process for each query."""

import asyncio
import os
import tempfile
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import aclosing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack, overload

from shirube._concurrency import off_loop
from shirube._options import import_extra
from shirube._secrets import strip_secrets
from shirube.decisions.choices import T
from shirube.decisions.claude_transcript import Transcript, final_reply
from shirube.decisions.errors import SessionError, SimpleAgentError, out_of_turns
from shirube.decisions.options import (
    PathLike,
    SimpleAgentQueryOptions,
    SimpleAgentRunnerConfig,
    checking_config,
    optional_text,
    path_from,
    starting_directory,
    with_directories,
)
from shirube.decisions.runner import SimpleAgentRunner
from shirube.errors import ConfigError
from shirube.messages import Message

if TYPE_CHECKING:
    from claude_agent_sdk import ClaudeAgentOptions
    from typing_extensions import TypeForm

_READING_TOOLS = ("Read", "Glob", "Grep")
_CREDENTIALS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN")
_LARGEST_MESSAGE = 64 << 20  # The SDK's own limit, 1 MiB, is less than one image that was read.
_ENVIRONMENT = {
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
    "CLAUDE_CODE_MAX_RETRIES": "2",  # By default even a wrong key is retried for minutes.
    "MAX_STRUCTURED_OUTPUT_RETRIES": "1",  # The query gives the one repair turn.
}


class ClaudeRunnerConfig(SimpleAgentRunnerConfig, total=False):
    """The keywords of every runner, and these. `cyrus_home` is the CLI's configuration directory.

    Attributes:
        api_key: By default the CLI uses `ANTHROPIC_API_KEY`, or its own login.
        base_url: The address of a server that speaks the Messages API.
        cli_path: A CLI to run in place of the one that the SDK bundles.
        env: Variables for the CLI, on top of this process's own.
    """

    api_key: str | None
    base_url: str | None
    cli_path: PathLike | None
    env: Mapping[str, str] | None


class SimpleClaudeRunner(SimpleAgentRunner[T]):
    """Decides with the Claude Agent SDK. Needs the `claude` extra.

    The agent never writes, runs a command, or loads settings, hooks or MCP servers. It reads files
    only when a query allows that, and only in the allowed directories.

    Args:
        valid_responses: A sequence of strings, a `Literal` or an `Enum`.
        **config: See `ClaudeRunnerConfig`.
    """

    _keywords = tuple(ClaudeRunnerConfig.__annotations__)

    @overload
    def __init__(
        self, valid_responses: "TypeForm[T]", **config: Unpack[ClaudeRunnerConfig]
    ) -> None: ...
    @overload
    def __init__(
        self, valid_responses: Sequence[T], **config: Unpack[ClaudeRunnerConfig]
    ) -> None: ...
    def __init__(self, valid_responses: Any, **config: Unpack[ClaudeRunnerConfig]) -> None:
        super().__init__(valid_responses, **config)  # type: ignore[call-overload]
        with checking_config():
            cli_path = config.get("cli_path")
            self._cli_path = None if cli_path is None else path_from("cli_path", cli_path)
            self._env = self._environment(config)

    async def execute_agent(self, prompt: str, options: SimpleAgentQueryOptions) -> list[Message]:
        """One run of the CLI, which ends at the model's first answer, good or bad."""
        sdk = await off_loop(import_extra, "claude_agent_sdk", "claude")  # It takes a second.
        transcript = Transcript(options.with_context(prompt))
        complaints: deque[str] = deque(maxlen=5)
        with tempfile.TemporaryDirectory(prefix="shirube-", ignore_cleanup_errors=True) as scratch:
            settings = sdk.ClaudeAgentOptions(
                **self._settings(options, Path(scratch)),
                hooks={"Stop": [sdk.HookMatcher(hooks=[_let_it_stop])]},
                stderr=complaints.append,
            )
            try:
                await self._run_cli(settings, transcript)
            except sdk.CLINotFoundError as error:
                raise ConfigError(f"{error}. Check cli_path=, or reinstall the SDK.") from None
            except Exception as error:
                if failure := self._failure(error, transcript, complaints):
                    failure.messages = transcript.messages
                    raise failure from error
        return transcript.messages

    def extract_response(self, messages: list[Message]) -> str:
        """The structured answer of the last reply, or else its text."""
        return self._choices.read(final_reply(messages))

    def _environment(self, config: ClaudeRunnerConfig) -> dict[str, str]:
        extra = config.get("env") or {}
        if not isinstance(extra, Mapping) or not all(
            isinstance(text, str) for pair in extra.items() for text in pair
        ):
            raise ConfigError("env must be a dict whose names and values are text.")
        env = dict(_ENVIRONMENT)
        if key := optional_text("api_key", config.get("api_key")):
            # The CLI would send an inherited token as well, to a server that it was not meant for.
            env |= dict.fromkeys(_CREDENTIALS, "") | {"ANTHROPIC_API_KEY": key}
        if url := optional_text("base_url", config.get("base_url")):
            env["ANTHROPIC_BASE_URL"] = url
        if self.cyrus_home:
            env["CLAUDE_CONFIG_DIR"] = str(self.cyrus_home)
        return env | dict(extra)

    def _settings(self, options: SimpleAgentQueryOptions, scratch: Path) -> dict[str, Any]:
        roots, instructions, start = options.allowed_directories, self.instructions, None
        if roots:
            start = starting_directory(roots, self.working_directory)
            instructions = with_directories(instructions, roots, start)
        # An argument has a limit of 128 KiB, and is shown to the machine's other users.
        prompt_file = scratch / "instructions.txt"
        prompt_file.write_text(instructions, encoding="utf-8")
        return {
            "system_prompt": {"type": "file", "path": str(prompt_file)},
            "output_format": {"type": "json_schema", "schema": self._choices.schema},
            "max_turns": options.max_turns,
            "model": self.model,
            "fallback_model": self.fallback_model,
            "session_id": options.session_id,
            "cli_path": self._cli_path,
            "env": self._env,
            "max_buffer_size": _LARGEST_MESSAGE,
            # The rest confines it. `allowed_tools` must stay empty: it approves a tool anywhere.
            "tools": list(_READING_TOOLS) if roots else [],
            "cwd": start or scratch,  # The CLI may always read its working directory.
            "add_dirs": list(roots),
            "permission_mode": "dontAsk",
            "setting_sources": [],
            "strict_mcp_config": True,
            "verbatim_prompts": True,  # Or `@/some/path` in a prompt would send that file.
            "extra_args": {"restricted": None, "no-session-persistence": None},
        }

    async def _run_cli(self, settings: "ClaudeAgentOptions", transcript: Transcript) -> None:
        from claude_agent_sdk import query
        from claude_agent_sdk._internal.transport.subprocess_cli import SubprocessCLITransport

        transport = SubprocessCLITransport(transcript.prompt, settings)

        async def listen() -> None:
            said: Any = query(prompt=transcript.prompt, options=settings, transport=transport)
            async with aclosing(said):
                async for message in said:
                    for event in transcript.add(message):
                        await self.emit_progress(event)

        listening = asyncio.create_task(listen())
        try:
            await asyncio.shield(listening)
        except asyncio.CancelledError:
            # Left to itself, the SDK lets the child work on for five seconds. It has no public way
            # to stop one sooner.
            if process := getattr(transport, "_process", None):
                with suppress(ProcessLookupError):
                    process.terminate()
            listening.cancel()
            await asyncio.gather(listening, return_exceptions=True)
            await transport.close()
            raise

    def _failure(
        self, error: Exception, transcript: Transcript, complaints: Sequence[str]
    ) -> SimpleAgentError | None:
        """`None` if the model did give an answer, which the query will judge."""
        ending = getattr(error, "subtype", None)
        if ending == "error_max_structured_output_retries":
            return None
        if ending == "error_max_turns":
            return None if transcript.answered else out_of_turns(self.max_turns or 0)
        problem = "\n".join([str(error), *complaints])
        for key in filter(None, map((os.environ | self._env).get, _CREDENTIALS)):
            problem = problem.replace(key, "[key]")
        return SessionError(f"The Claude CLI failed. {strip_secrets(problem)}", cause=error)


async def _let_it_stop(*_: object) -> dict[str, bool]:
    """Or the CLI would pay for another turn, to ask for a plain `yes` again as a tool call."""
    return {"continue_": False}
