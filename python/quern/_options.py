"""The keyword arguments of a model's methods. What is left out, or None, is the model's choice."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, TypedDict

from quern._inputs import Picture, Recording, Video


class TextOptions(TypedDict, total=False):
    top_k: int | None
    top_p: float | None
    min_p: float | None
    presence_penalty: float | None
    frequency_penalty: float | None
    repetition_penalty: float | None
    seed: int | None
    stop: str | Iterable[str] | None
    images: Picture | Video | Sequence[Picture | Video] | None
    audio: Recording | Sequence[Recording] | None


class ChatOptions(TextOptions, total=False):
    system: str | None
    reasoning: Literal["off", "low", "medium", "high"] | None
    tools: Sequence[Mapping[str, Any]] | None
    tool_choice: Literal["auto", "none", "required"] | None
    schema: Mapping[str, Any] | None


class ImageOptions(TypedDict, total=False):
    size: tuple[int, int] | None
    steps: int | None
    seed: int | None
    guidance: float | None
    negative_prompt: str
