"""Constrained answers, judged by the jsonschema package: a model's, and random ones."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator
from served import CHAT, ROOT

LINES = (ROOT / "tests/fixtures/grammar/schemas.jsonl").read_text().splitlines()
CASES = [json.loads(line) for line in LINES]
BOUNDED = [case for case in CASES if case["bounded"]]
SAMPLES = 8
WALKS = 200


def validate(text, schema):
    checker = Draft202012Validator.FORMAT_CHECKER
    Draft202012Validator(schema, format_checker=checker).validate(json.loads(text))


def test_there_are_200_samples():
    assert len(BOUNDED) * SAMPLES == 200


@pytest.mark.parametrize("case", BOUNDED, ids=lambda case: case["name"])
def test_samples_validate(gpt, case):
    answer = {"name": "answer", "schema": case["schema"], "strict": True}
    reply = gpt.chat.completions.create(
        model=CHAT,
        messages=[{"role": "user", "content": f"Make up some JSON: {case['name']}."}],
        response_format={"type": "json_schema", "json_schema": answer},
        n=SAMPLES,
        temperature=1,
        seed=1,
        max_tokens=1000,
    )
    assert [choice.finish_reason for choice in reply.choices] == ["stop"] * SAMPLES
    for choice in reply.choices:
        validate(choice.message.content, case["schema"])


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_random_walks_validate(case):
    quern = Path(os.environ.get("QUERN", ROOT / "build/release/bin/quern"))
    program = quern.resolve().with_name("grammar-walks")
    if not program.exists():
        pytest.skip(f"{program} is not built")
    schema = json.dumps(case["schema"])
    answers = subprocess.check_output([program, str(WALKS)], input=schema, text=True).split()
    assert len(answers) == WALKS
    for answer in answers:
        validate(bytes.fromhex(answer).decode(), case["schema"])
