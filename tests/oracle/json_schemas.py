"""Writes the schemas that tests/grammar uses, with values that the jsonschema package has judged.

Run from the root of the checkout. Each schema comes with values that quern must be able to write.
Those are then changed in small ways, and the changed values that jsonschema refuses are recorded as
ones that quern must not be able to write. Most bound their values, so that a sample ends.
"""

import json
import random
from pathlib import Path

import jsonschema

WORD = {"type": "string", "maxLength": 12}
DIGIT = {"type": "integer", "minimum": 0, "maximum": 9}
FLAG = {"type": "boolean"}
NULL = {"type": "null"}
FORMATS = jsonschema.Draft202012Validator.FORMAT_CHECKER
MOST_INVALID = 24
# Near the bounds below, and of every type.
REPLACEMENTS = [None, True, -11, -1, 0, 3, 10, 121, 0.5, 1.0001, "", "a", "é" * 13, [], [0], {}]


def record(optional=(), **properties):
    required = [name for name in properties if name not in optional]
    closed = {"required": required, "additionalProperties": False}
    return {"type": "object", "properties": properties, **closed}


def array(items, least, most):
    return {"type": "array", "items": items, "minItems": least, "maxItems": most}


def string(**keywords):
    return {"type": "string", **keywords}


def ref(name):
    return {"$ref": f"#/$defs/{name}"}


CASES = {
    "person": (
        record(name=WORD, age={"type": "integer", "minimum": 0, "maximum": 120}, member=FLAG),
        [{"name": 'Zoë "Z"\n', "age": 120, "member": False}],
    ),
    "optional fields": (
        record(optional="acd", a=DIGIT, b=FLAG, c=WORD, d=NULL),
        [{"b": True}, {"a": 1, "b": True, "d": None}, {"b": False, "c": ""}],
    ),
    "odd keys": (
        record(**{'a "b"': DIGIT, "é/\\": FLAG, "": NULL, "x:y": DIGIT}),
        [{'a "b"': 1, "é/\\": True, "": None, "x:y": 2}],
    ),
    "enum": (
        {"enum": ["red", "reddish", "a\tb", 1, 1.5, None, [1, "x"], {"k": {"l": []}}]},
        ["red", "reddish", "a\tb", 1, 1.5, None, [1, "x"], {"k": {"l": []}}],
    ),
    "narrowed enum": (
        {
            "type": ["string", "integer"],
            "enum": ["a", "abc", 1, 2.5, 3, True],
            "minLength": 2,
            "maximum": 2,
        },
        ["abc", 1],
    ),
    "const": (
        record(version={"const": 2}, tags={"const": ["a", {}]}),
        [{"version": 2, "tags": ["a", {}]}],
    ),
    "string length": (string(minLength=2, maxLength=4), ["ab", "😀😀😀😀", "\\\u0001"]),
    "list": (array(WORD, 2, 3), [["a", "b"], ["", "", ""]]),
    "matrix": (array(array(DIGIT, 0, 2), 1, 2), [[[]], [[1, 2], [3]]]),
    "tuple": (
        {"type": "array", "prefixItems": [WORD, DIGIT, FLAG], "items": False, "minItems": 2},
        [["a", 1], ["a", 1, True]],
    ),
    "tuple with a tail": (
        {**array(DIGIT, 2, 4), "prefixItems": [FLAG]},
        [[True, 1], [True, 1, 2, 3]],
    ),
    "fraction": (
        {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1},
        [0.001, 0.99999],
    ),
    "numbers": (
        record(t={"type": "number", "minimum": -10.5, "maximum": 2.25}, n={"type": "number"}),
        [{"t": -10.5, "n": 1e-07}, {"t": 2.25, "n": -3}],
    ),
    "multiples": (
        {"type": "integer", "multipleOf": 7, "minimum": -20, "maximum": 700},
        [-14, 0, 700],
    ),
    "nullable": (
        record(a={"anyOf": [WORD, NULL]}, b={"type": ["boolean", "null"]}),
        [{"a": None, "b": True}, {"a": "x", "b": None}],
    ),
    "overlapping branches": (
        {
            "anyOf": [
                record(a=string(maxLength=2), b=FLAG),
                record(a=string(pattern="^x{1,5}$"), c=DIGIT),
            ]
        },
        [{"a": "xx", "b": True}, {"a": "xx", "c": 1}, {"a": "xxxxx", "c": 1}],
    ),
    "tagged union": (
        {
            "oneOf": [ref("cat"), ref("dog")],
            "$defs": {
                "cat": record(kind={"const": "cat"}, lives=DIGIT),
                "dog": record(kind={"const": "dog"}, name=WORD),
            },
        },
        [{"kind": "cat", "lives": 9}, {"kind": "dog", "name": "Rex"}],
    ),
    "allOf": (
        {
            "allOf": [
                {"type": "object", "properties": {"a": DIGIT}, "required": ["a"]},
                {"properties": {"a": {"minimum": 4}, "b": WORD}, "required": ["b"]},
            ]
        },
        [{"a": 4, "b": "x"}],
    ),
    "references": (
        {
            **record(start=ref("point"), via=array(ref("point"), 0, 2)),
            "$defs": {"point": record(x=ref("digit"), y=ref("digit")), "digit": DIGIT},
        },
        [{"start": {"x": 0, "y": 9}, "via": [{"x": 1, "y": 2}]}],
    ),
    "dead ends": (
        {
            **record(
                optional="bc",
                a=array(False, 0, 2),
                b=ref("loop"),
                c=string(minLength=3, maxLength=2),
                d=FLAG,
            ),
            "$defs": {"loop": record(again=ref("loop"))},
        },
        [{"a": [], "d": True}],
    ),
    "patterns": (
        record(
            code=string(pattern=r"^[A-Z]{2,3}-\d{2}(\.\d)?$"),
            tag=string(pattern="a.b", minLength=4, maxLength=6),
        ),
        [{"code": "AB-12", "tag": 'a"b\n'}, {"code": "ABC-12.3", "tag": "éaéb"}],
    ),
    "dates": (
        record(
            day=string(format="date"), at=string(format="date-time"), time=string(format="time")
        ),
        [{"day": "2000-02-29", "at": "1999-12-31T23:59:59.5+01:00", "time": "00:00:00Z"}],
    ),
    "addresses": (
        record(v4=string(format="ipv4"), v6=string(format="ipv6"), id=string(format="uuid")),
        [{"v4": "192.0.2.255", "v6": "2001:db8::1", "id": "123e4567-e89b-12d3-a456-426614174000"}],
    ),
    "names": (
        record(
            mail=string(format="email", maxLength=20),
            host=string(format="hostname", maxLength=16),
            link=string(format="uri", maxLength=30),
        ),
        [
            {
                "mail": "a.b+c@example.org",
                "host": "a-b.example",
                "link": "https://example.org/a?b=%20#c",
            }
        ],
    ),
    "duration": (string(format="duration", maxLength=12), ["P1Y2M3DT4H", "PT5M", "P2W"]),
}

# These do not bound their values, so only random walks use them.
OPEN_CASES = {
    "recursion": (
        record(value=DIGIT, next={"anyOf": [{"$ref": "#"}, NULL]}),
        [{"value": 1, "next": {"value": 2, "next": {"value": 3, "next": None}}}],
    ),
    "anything": ({}, [{"a": [1, -2.5, "x", None, {"": True}]}, "x"]),
    "free string": (string(minLength=1), ["a", "long " * 20]),
    "dictionary": ({"type": "object", "additionalProperties": DIGIT}, [{}, {"a": 1, "b c": 2}]),
    "more properties": (
        {"properties": {"a": FLAG, "ab": NULL}, "required": ["z"], "additionalProperties": DIGIT},
        [{"a": True, "z": 1, "abc": 2, "b": 3}],
    ),
}


def changes_of(value):
    yield from REPLACEMENTS
    if isinstance(value, str):
        for at in range(len(value) + 1):
            yield value[:at] + value[at + 1 :]
            yield value[:at] + "9" + value[at:]
            yield value[:at] + "9" + value[at + 1 :]
    elif isinstance(value, list):
        yield value + value[-1:]
        for at, item in enumerate(value):
            yield value[:at] + value[at + 1 :]
            yield from ([*value[:at], other, *value[at + 1 :]] for other in changes_of(item))
    elif isinstance(value, dict):
        yield {**value, "extra": ""}
        for name, member in value.items():
            yield {key: kept for key, kept in value.items() if key != name}
            yield from ({**value, name: other} for other in changes_of(member))
    elif value is not None and not isinstance(value, bool):
        yield from (value - 1, value + 1, value + 0.001, value - 0.001)


def judged(name, schema, values):
    validator = jsonschema.Draft202012Validator(schema, format_checker=FORMATS)
    for value in values:
        validator.validate(value)
    changed = {json.dumps(other): other for value in values for other in changes_of(value)}
    invalid = [value for value in changed.values() if not validator.is_valid(value)]
    invalid = random.Random(name).sample(invalid, min(len(invalid), MOST_INVALID))
    bounded = name in CASES
    return {"name": name, "bounded": bounded, "schema": schema, "valid": values, "invalid": invalid}


if __name__ == "__main__":
    cases = [judged(name, *case) for name, case in (CASES | OPEN_CASES).items()]
    lines = "".join(json.dumps(case, ensure_ascii=False) + "\n" for case in cases)
    Path("tests/fixtures/grammar/schemas.jsonl").write_text(lines)
