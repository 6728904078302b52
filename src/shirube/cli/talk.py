"""`shirube run` and `shirube chat`."""

import contextlib
import itertools
import secrets
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any

import typer
from typer import Argument, Option

from shirube._concurrency import run_blocking
from shirube.agent import Agent
from shirube.agent.requests import check_options
from shirube.approvals import ApprovalRequest
from shirube.cli import loading, options, output, reading
from shirube.cli.answering import answering, conclude, failures_as_json, talking_to
from shirube.cli.failures import Exit, report
from shirube.cli.printer import RunPrinter, approval_mode
from shirube.cli.text import command, line
from shirube.errors import ConfigError
from shirube.store.records import Closed

_GOODBYES = ("/exit", "/quit")


def run(
    agent: options.AgentName,
    prompt: Annotated[
        str, Argument(metavar="PROMPT", show_default=False, help="Piped input is added to it.")
    ] = "",
    user: options.User = None,
    session: options.Session = None,
    run_id: Annotated[
        str | None,
        Option(metavar="ID", help="Makes a retry safe: a known id resumes, or gives its answer."),
    ] = None,
    approval: options.ApprovalMode = None,
    deps: options.Deps = None,
    as_json: options.AsJson = False,
    quiet: options.Quiet = False,
) -> Exit:
    """Give an agent one prompt, and print its answer.

    \b
      shirube run agent.py "Where is order 9?" --user ada
      git diff | shirube run review.py "Review this" > review.md

    Progress goes to standard error. The exit code is 3 if a call is left awaiting approval.
    """
    with failures_as_json(as_json):
        loaded = loading.load_agent(agent)
        printer = RunPrinter(loaded, approval_mode(approval, loaded), quiet=quiet, silent=as_json)
        parts = "" if prompt == "-" else prompt, reading.piped_text()
        text = "\n\n".join(part for part in parts if part.strip())
        if not text:
            raise ConfigError("There is no prompt. Give one after the agent, or pipe one in.")
        if (session or run_id) and not loaded.store.persistent:
            output.note('This agent has no store="agent.db", so nothing is kept.', "yellow")
        given: Any = {"user_id": user, "session_id": session, "run_id": run_id}
        given["deps"] = loading.load_deps(deps)
    with talking_to(loaded):
        with failures_as_json(as_json):
            result = printer.take(
                lambda approver: loaded.run_stream(text, approval=approver, **given)
            )
        return conclude(result, agent, deps, as_json)


def chat(
    agent: options.AgentName,
    user: options.User = None,
    session: options.Session = None,
    approval: options.ApprovalMode = None,
    deps: options.Deps = None,
    quiet: options.Quiet = False,
) -> Exit:
    """Talk with an agent.

    Ctrl-C stops the turn, and Ctrl-D or /exit ends the chat. With piped input, each line is a turn.
    """
    loaded = loading.load_agent(agent)
    mode = approval_mode(approval, loaded)
    if session is None and not loaded._spec.session:
        session = f"chat_{secrets.token_hex(6)}"
    given = check_options({"user_id": user, "session_id": session})
    given["deps"] = loading.load_deps(deps)

    def reply_to(text: str) -> Exit:
        printer = RunPrinter(loaded, mode, quiet=quiet)
        result = printer.take(lambda approver: loaded.run_stream(text, approval=approver, **given))
        waiting, left = list(result.approvals), list[ApprovalRequest]()
        while waiting:
            request = waiting.pop(0)
            if request.kind == "confirmation" and mode is options.Approval.ASK:
                answer: Closed = "confirmed" if printer.confirms(request) else "denied"
                start = answering(loaded, request.id, answer, {"deps": given["deps"]}, by=user)
                result = printer.take(start)
                waiting += [each for each in result.approvals if each not in waiting + left]
            else:
                left.append(request)
        return conclude(replace(result, approvals=left), agent, deps)

    with talking_to(loaded):
        if not reading.is_typed():
            lines = itertools.takewhile(lambda text: text not in _GOODBYES, reading.piped_lines())
            if not (codes := {reply_to(text) for text in lines if text}):
                raise ConfigError("There is no terminal to chat on, and no message was piped in.")
            return max(codes)
        run_blocking(loaded.store._vault.key())  # Fail now if the store cannot be used.
        _greet(loaded, user)
        for text in _typed_lines():
            try:
                reply_to(text)
            except KeyboardInterrupt:
                pass
            except typer.Exit:
                raise
            except Exception as error:
                report(error)
        if session and loaded.store.persistent:
            again = command("chat", agent, user=user, session=session, deps=deps)
            output.note(f"To go on: {again}", "dim")
    return Exit.DONE


def _greet(agent: Agent[Any], user: str | None) -> None:
    output.note(f"Talking with {line(agent.name)}. Ctrl-C stops a turn, and Ctrl-D leaves.", "dim")
    if (agent.memory or agent.graph) and not user:
        output.note("It remembers users, and this chat has none. Add --user NAME.", "yellow")


def _typed_lines() -> Iterator[str]:
    with contextlib.suppress(ImportError):
        import readline  # It gives `input` its editing and history.

        if "GNU" in (readline.__doc__ or ""):  # A paste of many lines is then one message.
            readline.parse_and_bind("set enable-bracketed-paste on")
    while True:
        try:
            with output.prints_aside():
                text = input("\n> ").strip()
        except KeyboardInterrupt:
            output.note("\nCtrl-D or /exit leaves the chat.", "dim")
            continue
        except EOFError:
            output.note("")
            return
        if text in _GOODBYES:
            return
        if text:
            yield text
