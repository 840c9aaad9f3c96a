"""Tells which requests go on with the same conversation, and so want the same replica's cache."""

import hashlib
import json
import re
from collections import OrderedDict

_PROMPT_START = 256  # characters by which a text without turns is known
_MOST_RESPONSES = 100_000
_RESPONSE_ID = re.compile(rb'"(resp_[0-9a-f]+)"')


def _opening(body: dict[str, object]) -> object:
    """What every later request of the conversation repeats: the first words of its user."""
    if isinstance(prompt := body.get("prompt"), str | list):
        return prompt[:_PROMPT_START]
    turns = body.get("messages") or body.get("input")
    if not isinstance(turns, list):
        return [turns]
    for turn in turns:
        if isinstance(turn, dict) and turn.get("role") == "user":
            content = turn.get("content")
            if isinstance(content, list):  # clients add and move cache marks, and respell one text
                return [part.get("text") for part in content if isinstance(part, dict)]
            return [content]
    return turns[:1]


class Conversations:
    def __init__(self) -> None:
        # A replica stores its responses, so a request that names one must go where it went.
        self._keys: OrderedDict[str, str] = OrderedDict()

    def key_of(self, path: str, body: bytes) -> str | None:
        """None for a request that any replica serves equally well."""
        if not path.endswith(("/completions", "/messages", "/responses")):
            return None
        try:
            fields = json.loads(body)
            if known := self._keys.get(fields.get("previous_response_id")):
                return known
            return hashlib.sha256(json.dumps(_opening(fields)).encode()).hexdigest()
        except (ValueError, TypeError, AttributeError, RecursionError):
            return None  # a replica will say what is wrong with it

    def remember(self, key: str, reply: bytes) -> bool:
        """Says whether this start of a reply to /v1/responses holds its id."""
        if not (found := _RESPONSE_ID.search(reply)):
            return False
        self._keys[found[1].decode()] = key
        if len(self._keys) > _MOST_RESPONSES:
            self._keys.popitem(last=False)
        return True
