"""A stdio MCP server in the standard library alone, which starts at once and misbehaves on request.

Usage: plain_server.py JOURNAL [QUIRK...]. It notes each process and call in the journal.
"""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

JOURNAL, QUIRKS = Path(sys.argv[1]), sys.argv[2:]
LONG = "reports.quarterly.by-region." + "x" * 42
TEXT = {"type": "object", "properties": {"text": {"type": "string"}}}
TOOLS = [
    {"name": "echo", "description": "Echo.", "inputSchema": TEXT | {"required": ["text"]}},
    {"name": "look", "inputSchema": TEXT, "annotations": {"readOnlyHint": True}},
    {"name": "put", "inputSchema": TEXT, "annotations": {"idempotentHint": True}},
    *({"name": name, "inputSchema": TEXT} for name in ("delete", "wait", "grow", "a.b", "a_b")),
    {"name": "reply", "inputSchema": {"type": "object"}},
    {"name": LONG + "1", "inputSchema": TEXT},
    {"name": LONG + "2", "inputSchema": TEXT},
]
if "odd" in QUIRKS:
    TOOLS[5:] = [
        {"name": "empty", "inputSchema": {}},
        {"name": "bare"},
        {"name": "untyped", "inputSchema": {"properties": {"n": {"type": "integer"}}}},
        {"name": "output", "inputSchema": TEXT | {"required": None}, "outputSchema": {}},
        {"name": "array", "inputSchema": {"type": "array"}},
        {"name": "required", "inputSchema": TEXT | {"required": True}},
        {"name": "property", "inputSchema": {"type": "object", "properties": {"a": "string"}}},
        {"inputSchema": TEXT},
        "text",
    ]
writing = threading.Lock()


def note(*words):
    with JOURNAL.open("a") as journal:
        journal.write(json.dumps(words) + "\n")


def send(**message):
    with writing:
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def call(id, name, arguments):
    note("call", name, arguments)
    print("Asked for", arguments.get("text"), file=sys.stderr, flush=True)
    if "json" in arguments:
        send(id=id, **json.loads(arguments["json"]))
        return
    if arguments.get("text") == "crash":
        os._exit(9)
    if name == "wait":
        while not JOURNAL.with_suffix(".go").exists():
            time.sleep(0.01)
    if name == "grow":
        TOOLS.append({"name": "grown", "inputSchema": TEXT})
        send(method="notifications/tools/list_changed")
    said = [{"type": "text", "text": f"{name}: {arguments.get('text', '')}"}]
    send(id=id, **(arguments if name == "reply" else {"result": {"content": said}}))


def answer(id, method, params):
    if method == "initialize":
        about = {"name": "plain", "version": "1"}
        offers = {} if "toolless" in QUIRKS else {"tools": {"listChanged": True}}
        hello = {"protocolVersion": "2025-06-18", "capabilities": offers, "serverInfo": about}
        send(id=id, result=hello)
    elif method == "tools/list" and "toolless" not in QUIRKS:
        note("list")
        if "cursor" in params and "endless" not in QUIRKS:
            send(id=id, result={"tools": TOOLS[4:]})
        else:
            send(id=id, result={"tools": TOOLS[:4], "nextCursor": "2"})
    elif method == "tools/call":
        arguments = (id, params["name"], params.get("arguments", {}))
        threading.Thread(target=call, args=arguments, daemon=True).start()
    else:
        send(id=id, error={"code": -32601, "message": "Method not found"})


note("process", os.getpid())
note("environment", dict(os.environ))
if "exits" in QUIRKS:
    sys.exit(f"Bad token {os.environ.get('TOKEN')}")
if "stubborn" in QUIRKS:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
if "parent" in QUIRKS:
    note("process", subprocess.Popen(["sleep", "600"]).pid)
if "chatty" in QUIRKS:
    sys.stdout.buffer.write(b"Starting up \xff...\n\n")
for line in sys.stdin:
    request = json.loads(line)
    if "id" in request and "mute" not in QUIRKS:
        answer(request["id"], request["method"], request.get("params", {}))
if "stubborn" in QUIRKS:
    time.sleep(600)
