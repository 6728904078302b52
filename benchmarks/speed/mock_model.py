"""A Chat Completions server on loopback. The base URL's path says how it behaves."""

import asyncio
import contextlib
import json
import os
import re
import resource
import socket
import subprocess
import sys
import uuid

USAGE = {"prompt_tokens": 50, "completion_tokens": 8, "total_tokens": 58}


@contextlib.contextmanager
def running():
    """Yields a function that gives the base URL of a model with the behaviour asked for."""
    for name in list(os.environ):
        if re.search(r"(?i)_(API_KEY|BASE_URL|PROXY)$", name):
            del os.environ[name]
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(4096, hard)), hard))
    with socket.create_server(("127.0.0.1", 0), backlog=2048) as listener:
        port, number = listener.getsockname()[1], listener.fileno()
        server = subprocess.Popen([sys.executable, __file__, str(number)], pass_fds=[number])

        def url(calls=1, words=1, wait_ms=0):
            return f"http://127.0.0.1:{port}/{calls}/{words}/{wait_ms}"

        try:
            yield url
        finally:
            server.kill()
            server.wait()


async def complete(request):
    calls, words, wait_ms = (int(request.match_info[key]) for key in ("calls", "words", "wait"))
    body = await request.json()
    await asyncio.sleep(wait_ms / 1000)
    messages = body["messages"]
    prompts = [at for at, message in enumerate(messages) if message["role"] == "user"]
    number = re.search(r"This is message (\d+)", str(messages[prompts[-1]]["content"]))
    if number and int(number[1]) != len(prompts):
        raise web.HTTPBadRequest(text="The session's earlier turns were not sent.")
    made = sum(message["role"] == "tool" for message in messages[prompts[-1] :])
    if made and "left the warehouse" not in str(messages[-1]["content"]):
        raise web.HTTPBadRequest(text="The tool did not run.")
    if made < calls:
        function = {"name": "lookup_order", "arguments": f'{{"order_id": "{made}"}}'}
        call = {"id": f"call_{len(messages)}", "type": "function", "function": function}
        message, reason = {"content": None, "tool_calls": [call]}, "tool_calls"
    elif body.get("stream"):
        return stream(words)
    else:
        message, reason = {"content": " soon" * words}, "stop"
    choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": reason}
    about = {"id": uuid.uuid4().hex, "object": "chat.completion", "model": body["model"]}
    return web.json_response({**about, "created": 0, "choices": [choice], "usage": USAGE})


def stream(words):
    word = {"choices": [{"index": 0, "delta": {"content": " soon"}}]}
    end = {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}], "usage": USAGE}
    events = [json.dumps(word)] * words + [json.dumps(end), "[DONE]"]
    text = "".join(f"data: {event}\n\n" for event in events)
    return web.Response(text=text, content_type="text/event-stream")


if __name__ == "__main__":
    from aiohttp import web

    app = web.Application(client_max_size=2**26)
    app.router.add_post("/{calls}/{words}/{wait}/chat/completions", complete)
    web.run_app(app, sock=socket.socket(fileno=int(sys.argv[1])), backlog=2048, print=None)
