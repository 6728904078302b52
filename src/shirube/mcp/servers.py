"""`McpServer`: where an external server is, and how far it is trusted."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any
from urllib.parse import urlsplit

from shirube._options import check_number, option_group
from shirube._secrets import strip_secrets
from shirube.errors import ConfigError, McpError
from shirube.mcp.credentials import credentials_of, hide
from shirube.mcp.names import prefix_of

_SHORTEST_SECRET = 8


@dataclass(frozen=True, slots=True)
class McpServer:
    """An external MCP server: a `command` to run over stdio, or a `url` for streamable HTTP.

    Agents that are given equal definitions share one process or connection.

    Attributes:
        name: Its tools are called `<name>__<tool>`.
        command: The program to run. No shell is involved.
        args: The program's arguments.
        env: Its environment, besides HOME, LOGNAME, PATH, SHELL, TERM and USER.
        cwd: Its working folder.
        url: The address of an HTTP server.
        headers: Sent with every request.
        auth: A bearer token, or an `httpx2.Auth` such as those of `mcp.client.oauth`.
        optional: If it cannot be reached, runs go on without its tools.
        untrusted: Strangers can write its results. All its tools are `untrusted`, get placeholders
            in place of personal data, and are not believed when they claim to be read-only.
        require_approval: `True` for all its tools, or globs such as `["delete_*"]`.
        on_elicit: Answers the server's questions. It is given the message and the JSON Schema of a
            form, and returns the form's values or `True` to accept, and `None` or `False` to
            decline. Fields left out take their defaults. Without it, the server is told that
            nobody can be asked.
        timeout: Seconds after which a call is given up, with its outcome unknown.
        connect_timeout: Seconds allowed for starting, and for listing tools. A login in the
            browser does not count.
    """

    name: str
    _: KW_ONLY
    command: str | os.PathLike[str] | None = None
    # Any of these may hold a credential.
    args: Sequence[str | os.PathLike[str]] = field(default=(), repr=False)
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    url: str | None = field(default=None, repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    auth: Any = field(default=None, repr=False)
    cwd: str | os.PathLike[str] | None = None
    optional: bool = False
    untrusted: bool = False
    require_approval: bool | Sequence[str] = False
    on_elicit: Callable[[str, dict[str, Any]], Any] | None = None
    timeout: float | None = 120
    connect_timeout: float = 60

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name.strip():
            raise ConfigError("An MCP server needs a name, such as McpServer('github', ...).")
        try:
            for name, value in _tidied(self).items():
                object.__setattr__(self, name, value)
            _check(self)
        except ConfigError as error:
            raise ConfigError(f"MCP server {self.name!r}: {error}") from None

    def __hash__(self) -> int:
        given = frozenset((*self.env.items(), *self.headers.items()))
        token = self.auth if isinstance(self.auth, str) else None
        return hash((self.name, self.command, self.args, self.url, given, token))


def read_servers(entries: Iterable[Any]) -> tuple[McpServer, ...]:
    """Servers from themselves or dicts of their fields, with names that tell them apart."""
    servers: dict[str, McpServer] = {}
    for entry in entries:
        if not isinstance(entry, McpServer | Mapping):
            kind = type(entry).__name__
            raise ConfigError(
                f"An MCP server is McpServer(...) or a dict of its fields, not {kind}."
            )
        server = option_group(McpServer, entry)
        if (prefix := prefix_of(server.name)) in servers:
            raise ConfigError(
                f"The MCP servers {servers[prefix].name!r} and {server.name!r} would both name "
                f"their tools {prefix}*. Rename one."
            )
        servers[prefix] = server
    return tuple(servers.values())


def listed(option: str, value: Any) -> tuple[Any, ...]:
    if value is None:
        return ()
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
        raise ConfigError(f"{option} takes a list. Write {option}=[...].")
    return tuple(value)


def globs(option: str, value: Any) -> tuple[str, ...]:
    return tuple(_text(f"each of {option}", glob) for glob in listed(option, value))


def failure(server: McpServer, what_happened: str) -> McpError:
    """An error that names `server`, and holds nothing that it was given in confidence."""
    given = [*server.env.values(), *server.headers.values(), server.url, server.auth]
    given += [header.partition(" ")[2] for header in server.headers.values()]
    secrets = [each for each in given if isinstance(each, str) and len(each) >= _SHORTEST_SECRET]
    what_happened = hide(what_happened, secrets + credentials_of(server))
    return McpError(
        f"MCP server {server.name!r} {strip_secrets(what_happened)}", server=server.name
    )


def _tidied(server: McpServer) -> dict[str, Any]:
    """The fields in the one form in which equal definitions compare equal."""
    tidied: dict[str, Any] = {
        "args": tuple(_text("each of args", arg) for arg in listed("args", server.args)),
        "env": _texts("env", server.env),
        "headers": {name: text.strip() for name, text in _texts("headers", server.headers).items()},
    }
    for name in ("command", "cwd", "url"):
        if (value := getattr(server, name)) is not None:
            tidied[name] = _text(name, value).strip()
    if isinstance(server.auth, str):
        tidied["auth"] = server.auth.strip()
    if not isinstance(server.require_approval, bool):
        tidied["require_approval"] = globs("require_approval", server.require_approval)
    return tidied


def _check(server: McpServer) -> None:
    if bool(server.command) == bool(server.url):
        raise ConfigError("give either command= (stdio) or url= (HTTP).")
    for name in ("headers", "auth") if server.command else ("args", "env", "cwd"):
        if getattr(server, name):
            raise ConfigError(f"{name} does not go with {'command' if server.command else 'url'}.")
    if server.url and not _is_web_address(server.url):
        raise ConfigError("url must look like https://example.com/mcp.")
    sent = dict(server.headers)
    if isinstance(server.auth, str):
        if not server.auth:
            raise ConfigError("auth is empty. Is its environment variable set?")
        sent["Authorization"] = server.auth
    elif server.auth is not None and not hasattr(server.auth, "async_auth_flow"):
        raise ConfigError("auth must be a bearer token or an httpx2.Auth.")
    for name, value in sent.items():
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+\n[\t -~]*", f"{name}\n{value}", re.ASCII):
            raise ConfigError(f"the header {name!r} must be a name and one line of ASCII text.")
    for name in ("optional", "untrusted"):
        if not isinstance(value := getattr(server, name), bool):
            raise ConfigError(f"{name} must be True or False, not {value!r}.")
    if not (server.on_elicit is None or callable(server.on_elicit)):
        raise ConfigError("on_elicit must be a function of the message and the form's schema.")
    if server.timeout is not None:
        check_number("timeout", server.timeout, above=True)
    check_number("connect_timeout", server.connect_timeout, above=True)


def _is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def _texts(option: str, values: Any) -> dict[str, str]:
    if not isinstance(values, Mapping | None):
        raise ConfigError(f"{option} must be a dict of names and values.")
    return {str(key): _text(f"{option}[{key!r}]", value) for key, value in (values or {}).items()}


def _text(what: str, value: Any) -> str:
    if not isinstance(value, str | os.PathLike):
        raise ConfigError(f"{what} must be text, not {type(value).__name__}.")
    return os.fsdecode(value)
