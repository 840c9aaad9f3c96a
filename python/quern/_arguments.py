"""Checks of plain arguments, for what the C API's types cannot hold or its zeros would hide."""

import json
import operator
from collections.abc import Iterable, Mapping
from typing import Any, SupportsIndex

from quern import _core
from quern._errors import InputError

# Their numbers in quern.h.
_SETTINGS = {
    "temperature": 1,
    "top_k": 2,
    "top_p": 3,
    "min_p": 4,
    "presence_penalty": 5,
    "frequency_penalty": 6,
    "repetition_penalty": 7,
}


def text(value: object, name: str) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} is of type {type(value).__name__}: expected a str")
    try:
        value.encode()
    except UnicodeEncodeError as error:
        raise InputError(f"{name} has a lone surrogate at character {error.start}") from None
    return value


def texts(values: str | Iterable[object], name: str) -> list[str]:
    if isinstance(values, str):
        return [text(values, name)]
    return [text(value, f"{name}[{index}]") for index, value in enumerate(values)]


def count(value: SupportsIndex | None, name: str, most: int = 2**31 - 1) -> int:
    """None becomes 0, which is the default in the C API."""
    if value is None:
        return 0
    if not 1 <= operator.index(value) <= most:
        raise InputError(f"{name} is {value}: expected 1 to {most}")
    return operator.index(value)


def seed(value: SupportsIndex, offset: int = 0) -> int:
    if not 0 <= operator.index(value) < 2**64:
        raise InputError(f"the seed is {value}: expected 0 to 2**64 - 1")
    return (operator.index(value) + offset) % 2**64


def json_text(value: object) -> str:
    return (
        ""
        if value is None
        else value
        if isinstance(value, str)
        else json.dumps(value, ensure_ascii=False)
    )


def limits(
    max_tokens: int | None, temperature: float | None, sampling: Mapping[str, Any]
) -> tuple[_core.Sampler, int, list[str]]:
    """The sampler, the token limit and the stop strings."""
    sampler, stop = _core.Sampler(), []
    for name, value in {"temperature": temperature, **sampling}.items():
        if name not in _SETTINGS and name not in ("seed", "stop"):
            raise TypeError(f"unexpected keyword argument {name!r}")
        if value is None:
            continue
        if name == "seed":
            sampler.seed(seed(value))
        elif name == "stop":
            stop = texts(value, "stop")
        else:
            sampler.set(_SETTINGS[name], float(value))
    return sampler, count(max_tokens, "max_tokens"), stop
