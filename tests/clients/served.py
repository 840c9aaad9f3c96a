"""What the tests' server holds, and what they ask of it."""

import base64
import os
from pathlib import Path
from typing import Literal

import pydantic

ROOT = Path(__file__).parents[2]
PROGRAM = os.environ.get("QUERN", ROOT / "build/release/bin/quern")
API_KEY = "the-tests-own-key"

CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
# Random weights: they show that media reach a model, not that it understands them.
GEMMA = "tests/fixtures/models/gemma4-e"
PAINTER = "tests/fixtures/pictures/z-image"
MODELS = [CHAT, EMBEDDER, RERANKER, GEMMA, PAINTER]

MEDIA = ROOT / "tests/fixtures/models/gemma4-media"

QUESTION = "What is the capital of France?"
WEATHER_QUESTION = "What is the weather in Paris?"


class Weather(pydantic.BaseModel):
    """Gives the weather in a city."""

    model_config = pydantic.ConfigDict(extra="forbid")
    city: Literal["Oslo", "Paris"]
    unit: Literal["celsius", "fahrenheit"]


class Place(pydantic.BaseModel):
    city: Literal["Oslo", "Paris"]
    is_capital: bool


class Trip(pydantic.BaseModel):
    """Has the $ref, $defs and anyOf that typed clients send."""

    start: Place
    end: Place | None


def base64_of(name):
    return base64.b64encode((MEDIA / name).read_bytes()).decode()


def user(content):
    return [{"role": "user", "content": content}]


def assert_answers_follow_results(answer_to):
    """The model is too small to use a tool's result well, but it must be seen to read it."""
    sunny, snowy = answer_to("It is 17 degrees and sunny."), answer_to("Heavy snow all week.")
    assert sunny and snowy and sunny != snowy
