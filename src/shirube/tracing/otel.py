"""Mirrors traces as OpenTelemetry spans, under the GenAI conventions.

Attribute names are literals, because the package that held the constants has deprecated them.
"""

import json
import time
from collections import deque
from collections.abc import Sequence
from typing import Any

from opentelemetry import context
from opentelemetry import trace as otel

from shirube.messages import Message
from shirube.providers import ModelReply
from shirube.traces import Trace

# A trace's name gives the operation, and the key of the data that completes the span's name.
_OPERATIONS = {
    "run": ("invoke_agent", "agent"),
    "model.call": ("chat", "model"),
    "tool.call": ("execute_tool", "tool"),
    "handoff": ("execute_tool", "tool"),
}
_ATTRIBUTES = {
    "agent": "agent.name",
    "provider": "provider.name",
    "model": "request.model",
    "max_tokens": "request.max_tokens",
    "stream": "request.stream",
    "response_id": "response.id",
    "response_model": "response.model",
    "input_tokens": "usage.input_tokens",
    "output_tokens": "usage.output_tokens",
    "cache_read_tokens": "usage.cache_read.input_tokens",
    "cache_write_tokens": "usage.cache_write.input_tokens",
    "reasoning_tokens": "usage.reasoning.output_tokens",
    "tool": "tool.name",
    "call_id": "tool.call.id",
    "to": "transfer.target.name",
}
_CONTENT = {"arguments": "tool.call.arguments", "result": "tool.call.result"}
# The conventions' names: for a provider's vendor, and for the host that a compatible one reaches.
_VENDORS = {
    "google": "gcp.gemini",
    "bedrock": "aws.bedrock",
    "vertex": "gcp.vertex_ai",
    "azure": "azure.ai.openai",
}
_DOMAINS = {
    "services.ai.azure.com": "azure.ai.inference",
    "azure.com": "azure.ai.openai",
    "api.deepseek.com": "deepseek",
    "api.groq.com": "groq",
    "api.mistral.ai": "mistral_ai",
    "api.perplexity.ai": "perplexity",
    "api.x.ai": "x_ai",
    "generativelanguage.googleapis.com": "gcp.gemini",
    "openrouter.ai": "openrouter",
}


class Mirror:
    """One run's spans. The first is the parent of the rest, and a child of the caller's."""

    def __init__(self, session_id: str | None, content: bool) -> None:
        self._tracer = otel.get_tracer("shirube")
        self._session_id, self.content = session_id, content
        self._parent: context.Context | None = None
        self._open: dict[int, tuple[otel.Span, Any]] = {}
        # Model calls that are over, and when they ended. A span's text cannot be taken back, so
        # each waits for its reply to pass the output guardrails.
        self._awaiting_reply: deque[tuple[otel.Span, int]] = deque()

    def start(self, trace: Trace) -> None:
        if trace.name not in _OPERATIONS:
            return
        operation, subject = _OPERATIONS[trace.name]
        kind = otel.SpanKind.CLIENT if operation == "chat" else otel.SpanKind.INTERNAL
        name = f"{operation} {trace.data[subject]}"
        span = self._tracer.start_span(name, self._parent, kind, self._attributes(trace))
        inside = otel.set_span_in_context(span)
        if self._parent is None:
            self._parent = inside
        # A tool's own spans nest in its call. The other steps span yields, so they cannot attach.
        token = context.attach(inside) if trace.name == "tool.call" else None
        self._open[id(trace)] = span, token

    def end(self, trace: Trace) -> None:
        if id(trace) not in self._open:
            return
        span, token = self._open.pop(id(trace))
        if token is not None:
            context.detach(token)
        span.set_attributes(self._attributes(trace))
        if trace.error:
            data = trace.data
            span.set_attribute("error.type", data.get("error_kind") or data.get("status", "_OTHER"))
            span.set_status(otel.StatusCode.ERROR, trace.error if self.content else None)
        elif self.content and trace.name == "model.call" and "turn" in trace.data:
            self._awaiting_reply.append((span, time.time_ns()))
            return
        while trace.name == "run" and self._awaiting_reply:
            self.describe_reply(None)
        span.end()

    def describe_reply(self, reply: ModelReply | None) -> None:
        """End the oldest model call's span, with as much of its reply as may be passed on."""
        if not self._awaiting_reply:
            return
        span, ended = self._awaiting_reply.popleft()
        if reply:
            message = _message(Message("assistant", reply.text, tool_calls=reply.tool_calls))
            message["finish_reason"] = "tool_call" if reply.tool_calls else reply.finish
            span.set_attribute("gen_ai.output.messages", json.dumps([message]))
        span.end(ended)

    def describe(self, trace: Trace, instructions: str = "", **messages: Sequence[Message]) -> None:
        """Put masked content on an open span: `input=` or `output=` messages, and instructions."""
        if not self.content or id(trace) not in self._open:
            return
        span, _ = self._open[id(trace)]
        if instructions:
            parts = [{"type": "text", "content": instructions}]
            span.set_attribute("gen_ai.system_instructions", json.dumps(parts))
        for side, items in messages.items():
            span.set_attribute(f"gen_ai.{side}.messages", json.dumps([*map(_message, items)]))

    def _attributes(self, trace: Trace) -> dict[str, Any]:
        names = _ATTRIBUTES | _CONTENT if self.content else _ATTRIBUTES
        found = {names[key]: value for key, value in trace.data.items() if key in names}
        found["operation.name"] = _OPERATIONS[trace.name][0]
        found["conversation.id"] = self._session_id
        host, _, port = trace.data.get("server", "").rpartition(":")
        if vendor := found.get("provider.name"):
            found["provider.name"] = _provider_name(vendor, host)
        if "finish" in trace.data:
            found["response.finish_reasons"] = [trace.data["finish"]]
        if "tool.name" in found:
            found["tool.type"] = "function"
        if trace.name == "handoff":
            found["transfer.mode"] = "pass_control"
        named = {f"gen_ai.{key}": value for key, value in found.items() if value is not None}
        return named | {"server.address": host, "server.port": int(port)} if host else named


def _provider_name(vendor: str, host: str) -> str:
    by_host = (name for domain, name in _DOMAINS.items() if f".{host}".endswith(f".{domain}"))
    return next(by_host, _VENDORS.get(vendor, vendor))


def _message(message: Message) -> dict[str, Any]:
    parts: list[dict[str, Any]] = []
    if message.role == "tool":
        parts += [
            {"type": "tool_call_response", "id": message.tool_call_id, "response": message.text}
        ]
    elif message.text:
        parts += [{"type": "text", "content": message.text}]
    parts += [
        {"type": "tool_call", "id": call.id, "name": call.name, "arguments": call.arguments}
        for call in message.tool_calls
    ]
    return {"role": message.role, "parts": parts}
