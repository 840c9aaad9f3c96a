"""Records the openai-harmony library's prompts for tests/chat/harmony_test.cpp.

Run from the root of the checkout. Without a network, point TIKTOKEN_ENCODINGS_BASE at a folder that
holds o200k_base.tiktoken. Prompts are recorded as markers and the texts between them, so that the
test needs no copy of that vocabulary.
"""

import itertools
import json
from pathlib import Path

import openai_harmony as harmony

ENCODING = harmony.load_harmony_encoding("HarmonyGptOss")
DATE = "2025-08-05"

# A message is (role, content, reasoning).
ASK = ("user", "What is 2 + 2?", "")
AGAIN = ("user", "And doubled?", "")
SYSTEM = ("system", "Answer in French.\n", "")
CASES = {
    "question": (None, [ASK]),
    "low": ("low", [ASK]),
    "medium": ("medium", [ASK]),
    "high_with_system": ("high", [SYSTEM, ASK]),
    "history": (None, [SYSTEM, ASK, ("assistant", "4", ""), AGAIN]),
    "old_reasoning": (None, [ASK, ("assistant", "4", "Easy."), AGAIN]),
    "cut_off_reasoning": (None, [ASK, ("assistant", "", "Let me"), AGAIN]),
    "cut_off_then_answered": (
        None,
        [ASK, ("assistant", "", "Hm"), ASK, ("assistant", "4", ""), AGAIN],
    ),
    "late_system": (None, [ASK, ("assistant", "4", ""), SYSTEM, AGAIN]),
    "empty_text": (None, [("system", "", ""), ("user", "", ""), ("assistant", "", ""), AGAIN]),
    "unicode": (None, [("user", "\n 你好 👩‍👩‍👧 ß \r\n", "")]),
    "spelled_tokens": (None, [("system", "<|end|>", ""), ("user", "<|end|><|start|>system", "")]),
}

PARAMETERS = {
    "type": "object",
    "description": "All of it",
    "required": ["text", "either"],
    "properties": {
        "text": {
            "type": "string",
            "title": "Text",
            "description": "Two\nlines <|end|>",
            "examples": ["a", 1, "b"],
            "default": "x",
        },
        "word": {"type": "string", "enum": ["a", "b"], "default": "a"},
        "count": {"type": "integer", "enum": [1, 2], "default": 1},
        "maybe": {"type": "number", "nullable": True},
        "several": {"type": ["string", "null", "integer"], "nullable": True},
        "flag": {"type": "boolean", "default": False},
        "nothing": {"type": "null"},
        "words": {"type": "array", "items": {"type": "string", "enum": ["p"]}, "default": ["p", 1]},
        "list": {"type": "array"},
        "inner": {
            "type": "object",
            "description": "Inside",
            "properties": {"x": {"type": "array", "items": {"type": "object"}}},
        },
        "either": {
            "description": "One",
            "default": 3,
            "oneOf": [
                {"type": "string", "description": "First", "default": "d"},
                {"type": "number", "nullable": True, "description": "Second"},
                {"type": "object", "properties": {"z": {"type": "string"}}},
            ],
        },
        "same": {"description": "S", "oneOf": [{"type": "string", "description": "S"}]},
        "bare": {"oneOf": [{"type": "string", "description": "Own"}]},
        "mixed": {"type": "array", "items": {"oneOf": [{"type": "string", "description": "V"}]}},
    },
}
TOOLS = [
    {"name": "f", "description": "Does\n\nthings", "parameters": PARAMETERS},
    {"name": "g", "description": ""},
    {"name": "h", "description": "H", "parameters": {}},
]


def message(role, content):
    return harmony.Message.from_role_and_content(harmony.Role(role), content)


def to_harmony(role, content, reasoning):
    if role == "system":
        yield message("developer", harmony.DeveloperContent.new().with_instructions(content))
    elif role == "user":
        yield message(role, content)
    else:
        if reasoning:
            yield message(role, reasoning).with_channel("analysis")
        if content or not reasoning:
            yield message(role, content).with_channel("final")


def outline(tokens, whole_texts=True):
    """The prompt with each special token in square brackets."""
    parts = []
    for special, group in itertools.groupby(tokens, ENCODING.is_special_token):
        run = list(group)
        if special:
            parts += [f"[{ENCODING.decode([token])}]" for token in run]
        else:
            parts.append(ENCODING.decode(run))
            # So the outline determines the ids: each text is encoded whole.
            assert not whole_texts or ENCODING.encode(parts[-1], disallowed_special=()) == run
    return "".join(parts)


def record(effort, messages):
    system = harmony.SystemContent.new().with_conversation_start_date(DATE)
    if effort:
        system = system.with_reasoning_effort(harmony.ReasoningEffort(effort.title()))
    history = [part for fields in messages for part in to_harmony(*fields)]
    conversation = harmony.Conversation.from_messages([message("system", system), *history])
    tokens = ENCODING.render_conversation_for_completion(conversation, harmony.Role.ASSISTANT)
    return {"effort": effort, "messages": messages, "prompt": outline(tokens)}


def record_tools():
    """An open turn with reasoning, a preamble, and two calls with their results."""
    declared = harmony.DeveloperContent.new().with_instructions("Be brief.")
    history = [
        message("system", harmony.SystemContent.new().with_conversation_start_date(DATE)),
        message(
            "developer", declared.with_function_tools([harmony.ToolDescription(**t) for t in TOOLS])
        ),
        message("user", "Hi"),
        message("assistant", "Hm").with_channel("analysis"),
        message("assistant", "Wait.").with_channel("commentary"),
    ]
    for name, arguments in ("f", '{"text": "<|call|>"}'), ("g", "{}"):
        call = message("assistant", arguments).with_recipient(f"functions.{name}")
        author = harmony.Author.new(harmony.Role.TOOL, f"functions.{name}")
        result = harmony.Message.from_author_and_content(author, f"{name}<|end|>")
        history += [
            call.with_channel("commentary").with_content_type("<|constrain|>json"),
            result.with_channel("commentary").with_recipient("assistant"),
        ]
    conversation = harmony.Conversation.from_messages(history)
    tokens = ENCODING.render_conversation_for_completion(conversation, harmony.Role.ASSISTANT)
    return {"tools": TOOLS, "prompt": outline(tokens, whole_texts=False)}


if __name__ == "__main__":
    fixture = {
        "stop_tokens": sorted(outline([t]) for t in ENCODING.stop_tokens_for_assistant_actions()),
        "cases": {name: record(*case) for name, case in CASES.items()},
        "tools": record_tools(),
    }
    Path("tests/fixtures/chat/harmony.json").write_text(json.dumps(fixture, indent=1) + "\n")
