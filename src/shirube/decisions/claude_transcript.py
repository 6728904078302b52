"""From the Claude Agent SDK's messages to Shirube's, and to progress events."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from shirube.decisions.progress import ProgressEvent, Thinking, ToolUse
from shirube.messages import Message, ToolCall

_ANSWER_TOOL = "StructuredOutput"  # How the CLI has the model give an answer that fits a schema.


class Transcript:
    """One run of the CLI. The SDK gives a reply block by block; here it is one message."""

    def __init__(self, prompt: str) -> None:
        self.prompt = prompt
        self.messages = [Message("user", prompt)]
        self._replies: dict[str, int] = {}  # By the API's id: its index in `messages`.
        self._tools: dict[str, str] = {}  # By call id: the tool's name.

    @property
    def answered(self) -> bool:
        """Whether the last reply was meant as the answer, rather than a step towards it."""
        reply = _last_reply(self.messages)
        return reply is not None and all(call.name == _ANSWER_TOOL for call in reply.tool_calls)

    def add(self, message: object) -> list[ProgressEvent]:
        import claude_agent_sdk as sdk

        match message:
            case sdk.AssistantMessage(error=None):  # One with an error is the CLI's own notice.
                return list(self._add_reply(message.message_id, message.content))
            case sdk.UserMessage(content=str(text)):
                self.messages.append(Message("user", text))
            case sdk.UserMessage(content=blocks):
                self.messages += filter(None, map(self._from_user, blocks))
            case sdk.ResultMessage(total_cost_usd=cost):
                if len(self.messages) > 1 and self.messages[-1].role == "user":
                    self.messages.pop()  # The CLI's demand for another turn, which never came.
                self.messages[-1] = replace(self.messages[-1], extra={"cost_usd": cost})
        return []

    def _add_reply(self, reply_id: str | None, blocks: Sequence[Any]) -> Iterator[ProgressEvent]:
        import claude_agent_sdk as sdk

        at = len(self.messages)
        if reply_id:
            at = self._replies.setdefault(reply_id, at)
        if at == len(self.messages):
            self.messages.append(Message("assistant"))
        for block in blocks:
            reply = self.messages[at]
            if isinstance(block, sdk.TextBlock):
                self.messages[at] = replace(reply, content=f"{reply.text}\n{block.text}".strip())
                yield Thinking(block.text)
            elif isinstance(block, sdk.ToolUseBlock):
                call = ToolCall(block.id, block.name, json.dumps(block.input, ensure_ascii=False))
                self.messages[at] = replace(reply, tool_calls=(*reply.tool_calls, call))
                self._tools[block.id] = block.name
                if block.name != _ANSWER_TOOL:
                    yield ToolUse(block.name, block.input)

    def _from_user(self, block: object) -> Message | None:
        import claude_agent_sdk as sdk

        if isinstance(block, sdk.TextBlock):
            return Message("user", block.text)
        if not isinstance(block, sdk.ToolResultBlock):
            return None
        content, call_id = block.content or "", block.tool_use_id
        if not isinstance(content, str):
            content = "\n".join(part["text"] for part in content if "text" in part)
        return Message("tool", content, self._tools.get(call_id), tool_call_id=call_id)


def final_reply(messages: Sequence[Message]) -> str:
    """Two different answers in one reply are both given, so that neither is taken."""
    if not (reply := _last_reply(messages)):
        return ""
    answers = (call.arguments for call in reply.tool_calls if call.name == _ANSWER_TOOL)
    return "\n".join(dict.fromkeys(answers)) or reply.text


def _last_reply(messages: Sequence[Message]) -> Message | None:
    return next((each for each in reversed(messages) if each.role == "assistant"), None)
