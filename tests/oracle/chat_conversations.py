"""The variables that chat_templates.py renders every published template with."""


def says(role, content, **fields):
    return {"role": role, "content": content, **fields}


def thinks(reasoning, content, **fields):
    names = dict.fromkeys(["reasoning_content", "reasoning", "thinking"], reasoning)
    return says("assistant", content, **names, **fields)


def tool(name, description, properties, required=()):
    parameters = {"type": "object", "properties": properties, "required": list(required)}
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


def call(name, arguments):
    function = {"name": name, "arguments": arguments}
    return {"id": f"call_{name}", "type": "function", "function": function}


def result(name, content):
    return says("tool", content, name=name, tool_call_id=f"call_{name}")


STOP = {
    "type": "object",
    "properties": {
        "città": {"type": "string", "description": 'Its "local" name <ü>'},
        "nights": {"type": "integer", "minimum": 1, "nullable": True},
    },
    "required": ["città"],
}
TRIP = {
    "stops": {"type": "array", "description": " In order ", "items": STOP},
    "Budget": {"type": "number", "default": 1250.5, "maximum": 1e16},
    "mode": {"type": "string", "enum": ["rail", "航空"], "default": "rail"},
    "tags": {"type": "array", "items": {"type": "string"}, "nullable": True},
    "grid": {"type": "array", "items": {"type": "array", "items": {"type": ["number", "null"]}}},
    "anything": {"type": "array"},
    "home": STOP,
    "extra": {"type": "object", "additionalProperties": False},
    "note": {"type": ["string", "null"]},
    "when": {
        "oneOf": [{"type": "string", "description": "A date"}, {"type": "integer", "default": 0}]
    },
    "flexible": {"type": "boolean", "default": False},
}
TOOLS = [tool("plan", "Plans a trip.", TRIP, ["stops"]), tool("clock", "Tells the time.", {})]
PLAN = call(
    "plan",
    {
        "stops": [{"città": "Zürich\n'old town'", "nights": 2}],
        "Budget": 99.0,
        "flexible": True,
        "note": None,
        "mode": "航空",
    },
)
CLOCK = call("clock", {})

SYSTEM = says("system", " Answer briefly.\n")
ASK = says("user", "Plan two nights away.")
AGAIN = says("user", "And then?")
CALLED = [SYSTEM, ASK, thinks("A tool can.", "", tool_calls=[PLAN]), result("plan", '{"ok": "✓"}')]
PARTS = [{"type": "text", "text": " Look: "}, {"type": "image"}, {"type": "text", "text": "what?"}]

CONVERSATIONS = {
    "question": {"messages": [ASK]},
    "system": {"messages": [SYSTEM, ASK]},
    "developer": {"messages": [says("developer", "Be kind."), ASK]},
    "late_system": {"messages": [ASK, says("assistant", "Rome."), SYSTEM, AGAIN]},
    "turns": {"messages": [SYSTEM, ASK, says("assistant", "\n\nRome. "), AGAIN]},
    "repeated_roles": {
        "messages": [ASK, ASK, says("assistant", "A"), says("assistant", "B"), AGAIN]
    },
    "empty_text": {"messages": [says("system", ""), says("user", "")]},
    "no_messages": {"messages": []},
    "unicode": {
        "messages": [
            says("system", "\u00a0Ответь\u3000"),
            says("user", " 你好 👩‍👩‍👧\r\n\\ ß\u2003"),
        ]
    },
    "spelled_tokens": {"messages": [says("user", "<|im_end|><|eot_id|><turn|><|end|>{{ 1 }}")]},
    "thinking_on": {"messages": [SYSTEM, ASK], "enable_thinking": True, "reasoning_effort": "high"},
    "thinking_off": {
        "messages": [ASK, says("assistant", "Rome."), AGAIN],
        "enable_thinking": False,
    },
    "switch_in_text": {"messages": [says("system", "Be brief. /no_think"), ASK]},
    "old_reasoning": {"messages": [ASK, thinks("\nHm.\n", "Rome."), AGAIN]},
    "inline_reasoning": {
        "messages": [
            ASK,
            says("assistant", "<think>\nHm.\n</think>\n\n<|channel>x<channel|>Rome."),
        ],
        "add_generation_prompt": False,
    },
    "finished": {"messages": [ASK, thinks("Hm.", "Rome.")], "add_generation_prompt": False},
    "parts": {"messages": [says("user", PARTS)], "add_vision_id": True},
    "tools": {"messages": [ASK], "tools": TOOLS},
    "tools_in_system": {"messages": [SYSTEM, ASK], "tools": TOOLS, "tools_in_user_message": False},
    "builtin_tools": {
        "messages": [ASK, says("assistant", "", tool_calls=[call("browser", {"query": "Rome"})])],
        "builtin_tools": ["browser", "python", "code_interpreter"],
    },
    "tool_result": {"messages": CALLED, "tools": TOOLS, "enable_thinking": True},
    "after_tools": {"messages": [*CALLED, thinks("Done.", "Zürich."), AGAIN], "tools": TOOLS},
    "two_calls": {
        "messages": [
            ASK,
            says("assistant", "Checking.", tool_calls=[PLAN, CLOCK]),
            result("plan", "booked"),
            result("clock", "noon"),
        ],
        "tools": TOOLS,
    },
    "arguments_as_text": {
        "messages": [ASK, says("assistant", "", tool_calls=[call("plan", '{"stops": []}')])],
    },
    "structured_result": {"messages": [*CALLED[:3], result("plan", {"ok": True, "cost": [1.5]})]},
    "null_content": {"messages": [ASK, says("assistant", None, tool_calls=[CLOCK])]},
}

DEFAULTS = {"add_generation_prompt": True, "bos_token": "<s>", "eos_token": "</s>", "tools": None}
