import json
from dataclasses import dataclass
from typing import Any, NamedTuple

# By the number of their QUERN_FINISH constant.
_FINISHES = {1: "stop", 2: "length", 3: "context_full", 4: "tool_calls"}


class Result(NamedTuple):
    """What `_core.Job.result` gives."""

    text: str
    reasoning: str
    tool_calls: list[tuple[str, str, str]]
    ids: list[int]
    finish: int
    prompt_tokens: int
    cached_tokens: int
    values: bytes
    png: bytes


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: dict[str, Any]


class Reply(str):
    """A model's text, which also knows how it came about."""

    reasoning: str
    tool_calls: list[ToolCall]
    ids: list[int]
    finish: str
    prompt_tokens: int
    cached_tokens: int

    @property
    def message(self) -> dict[str, Any]:
        """The reply as the next message of its conversation."""
        message: dict[str, Any] = {"role": "assistant", "content": str(self)}
        if self.reasoning:
            message["reasoning"] = self.reasoning
        if self.tool_calls:
            message["tool_calls"] = [
                {
                    "id": call.id,
                    "type": "function",
                    "function": {
                        "name": call.name,
                        "arguments": json.dumps(call.arguments, ensure_ascii=False),
                    },
                }
                for call in self.tool_calls
            ]
        return message


def reply_of(result: Result) -> Reply:
    reply = Reply(result.text)
    reply.reasoning = result.reasoning
    reply.tool_calls = [
        ToolCall(id, name, json.loads(text)) for id, name, text in result.tool_calls
    ]
    reply.ids = result.ids
    reply.finish = _FINISHES[result.finish]
    reply.prompt_tokens = result.prompt_tokens
    reply.cached_tokens = result.cached_tokens
    return reply
