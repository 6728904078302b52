"""Reads an `mcp.json`, as Cursor, Claude Desktop and VS Code write it and as people edit it."""

import difflib
import json
import os
import re
from pathlib import Path
from typing import Any

from shirube.errors import ConfigError
from shirube.mcp.servers import McpServer, read_servers

_LARGEST = 1_000_000
_FIELDS = {
    **{name: name for name in ("command", "args", "env", "cwd", "url", "headers")},
    **{name: name for name in ("optional", "untrusted", "require_approval")},
    "requireApproval": "require_approval",
    "serverUrl": "url",
}
_TRANSPORTS = ("stdio", "http", "streamable-http", "streamable_http", "streamablehttp")
# Other programs' keys are passed over, except those without which the server would not be the same.
_UNSUPPORTED = {
    "envFile": 'Name the variables under "env", as "${env:NAME}".',
    "auth": 'Send a token under "headers", or use McpServer(auth=) in Python.',
    **dict.fromkeys(
        ("disabledTools", "excludeTools", "includeTools"),
        "Use McpSelection(include=, exclude=) on the agent.",
    ),
}
# An unclosed string or comment matches to the end, so that neither is scanned twice.
_STRING = r'"(?:[^"\\]|\\.?)*+"?'
_COMMENT = rf"({_STRING})|//[^\n]*|/\*.*?(?:\*/|\Z)"
_LAST_COMMA = rf"({_STRING})|,(?=\s*+[]}}])"


def read_config(path: str | os.PathLike[str]) -> tuple[McpServer, ...]:
    file = Path(path).expanduser()
    try:
        document = _parse(file)
        sections = ("mcpServers", "servers") if isinstance(document, dict) else ()
        entries = next((document[key] for key in sections if key in document), None)
        if not isinstance(entries, dict):
            raise ConfigError('it must look like {"mcpServers": {"name": {"command": ...}}}.')
        variables = _built_in_variables(file)
        servers = (_fields(name, entry, variables) for name, entry in entries.items())
        return read_servers(filter(None, servers))
    except ConfigError as error:
        raise ConfigError(f"Cannot use {file}: {error}") from None


def _parse(file: Path) -> Any:
    try:
        with file.open("rb") as opened:
            raw = opened.read(_LARGEST + 1)
        if len(raw) > _LARGEST:
            raise ConfigError(f"it is larger than {_LARGEST:,} bytes.")
        text = "\n".join(re.split(r"\r\n?", raw.decode(json.detect_encoding(raw))))
        for allowance in (_COMMENT, _LAST_COMMA):
            text = re.sub(allowance, _blank, text, flags=re.DOTALL)
        return json.loads(text, object_pairs_hook=_without_repeats)
    except OSError as error:
        raise ConfigError(f"{error.strerror}.") from None
    except UnicodeDecodeError:
        raise ConfigError("it is not Unicode text. Save it as UTF-8.") from None
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        raise ConfigError(f"it is not JSON at {where}: {error.msg}.{_advice(error)}") from None
    except (RecursionError, ValueError):
        raise ConfigError("it is nested too deeply, or holds an endless number.") from None


def _blank(found: re.Match[str]) -> str:
    """Strings stay. The rest becomes spaces, so that an error's position is still true."""
    return found[1] or re.sub(r"[^\n]", " ", found[0])


def _advice(error: json.JSONDecodeError) -> str:
    if not error.doc.strip():
        return " The file is empty."
    if error.doc.startswith("```", error.pos):
        return " Remove the lines with ```."
    if "escape" in error.msg:
        return r" Write each \ of a Windows path as \\."
    if (met := error.doc[error.pos : error.pos + 1]) and met in "'‘’“”":
        return ' Use straight double quotes (").'
    return "" if met.isascii() else f" Remove the character U+{ord(met):04X}."


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    seen: dict[str, Any] = {}
    for key, value in pairs:
        if seen.setdefault(key, value) != value:
            raise ConfigError(f"{key!r} appears twice in one object. Keep one.")
    return seen


def _fields(name: str, entry: Any, variables: dict[str, str]) -> dict[str, Any] | None:
    """The keywords of `McpServer`, or `None` for a server that is switched off."""
    try:
        if not isinstance(entry, dict):
            raise ConfigError('it must be an object with "command" or "url".')
        disabled, enabled = entry.get("disabled", False), entry.get("enabled", True)
        if not (isinstance(disabled, bool) and isinstance(enabled, bool)):
            raise ConfigError('"disabled" and "enabled" are true or false, without quotes.')
        if disabled or not enabled:
            return None
        _check_keys(entry)
        fields = {_FIELDS[key]: value for key, value in entry.items() if key in _FIELDS}
        for key in fields.keys() - {"optional", "untrusted", "require_approval"}:
            fields[key] = _expand(fields[key], variables)
        for key in ("command", "cwd"):
            if isinstance(fields.get(key), str):
                fields[key] = os.path.expanduser(fields[key])  # noqa: PTH111 (Path drops a "./")
        return {"name": name, **fields}
    except ConfigError as error:
        raise ConfigError(f"MCP server {name!r}: {error}") from None


def _check_keys(entry: dict[str, Any]) -> None:
    transport = entry.get("type") or entry.get("transport") or "stdio"
    if str(transport).lower() not in _TRANSPORTS:
        raise ConfigError(f"its type is {transport!r}. Only 'stdio' and 'http' are supported.")
    known = {key.lower(): key for key in (*_FIELDS, "disabled", "enabled")}
    for key in entry.keys() - known.values():
        if key in _UNSUPPORTED:
            if entry[key]:
                raise ConfigError(f"{key!r} is not supported. {_UNSUPPORTED[key]}")
        elif near := difflib.get_close_matches(key.lower(), known, n=1, cutoff=0.8):
            raise ConfigError(f"it has no key {key!r}. Did you mean {known[near[0]]!r}?")


def _built_in_variables(file: Path) -> dict[str, str]:
    folder = file.absolute().parent
    if folder.name in (".cursor", ".vscode"):
        folder = folder.parent
    return {
        "workspaceFolder": str(folder),
        "workspaceFolderBasename": folder.name,
        "userHome": os.path.expanduser("~"),  # noqa: PTH111 (Path.home raises if there is none)
        "pathSeparator": os.sep,
        "/": os.sep,
    }


def _expand(value: Any, variables: dict[str, str]) -> Any:
    if isinstance(value, list):
        return [_expand_text(item, variables) for item in value]
    if isinstance(value, dict):
        return {key: _expand_text(item, variables) for key, item in value.items()}
    return _expand_text(value, variables)


def _expand_text(value: Any, variables: dict[str, str]) -> Any:
    if isinstance(value, int | float):  # A port or a switch, written without quotes.
        return json.dumps(value)
    if not isinstance(value, str):
        return value

    def replacement(found: re.Match[str]) -> str:
        name, has_default, default = found[1].partition(":-")
        if name.startswith("input:"):
            raise ConfigError(f"{found[0]} asks an editor for a value. Use ${{env:NAME}} instead.")
        known = variables.get(name, os.environ.get(name.removeprefix("env:")))
        if has_default:
            return known or default
        if known is None:
            raise ConfigError(f"it needs {found[0]}. Set that environment variable.")
        return known

    return re.sub(r"\$\{([^{}]+)\}", replacement, value)
