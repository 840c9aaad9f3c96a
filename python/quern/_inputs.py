"""Pictures, sound and messages, from what users hold to what `_core` takes."""

import base64
import binascii
import io
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from quern import _arguments
from quern._errors import InputError

_IMAGE, _AUDIO, _VIDEO = 1, 2, 3  # as in quern.h

File: TypeAlias = str | os.PathLike[str] | bytes
"""A path, or the bytes of a file."""

Picture: TypeAlias = File | Image.Image | NDArray[np.uint8]


@dataclass(frozen=True)
class Audio:
    """A file, or samples as [frames] or [frames, channels]: floats from -1 to 1, or integers."""

    source: File | NDArray[Any]
    sample_rate: int = 16_000


@dataclass(frozen=True)
class Video:
    source: File


Recording: TypeAlias = File | NDArray[Any] | Audio
Embeddable: TypeAlias = Picture | Audio | Video
Conversation: TypeAlias = Sequence[Mapping[str, Any]]


class Media(NamedTuple):
    kind: int
    path: bytes | None = None
    data: bytes | None = None
    width: int = 0
    height: int = 0
    sample_rate: int = 0
    offset: int = 0


class Message(NamedTuple):
    role: str
    content: str
    media: list[Media]
    reasoning: str
    tool_calls: list[tuple[str, str, str]]
    tool_call_id: str


def _file(kind: int, file: object) -> Media:
    if isinstance(file, bytes | bytearray | memoryview):
        return Media(kind, data=bytes(file))
    if isinstance(file, str | os.PathLike):
        return Media(kind, path=os.fsencode(file))
    raise TypeError(f"cannot take a value of type {type(file).__name__} as media")


def _picture(picture: object) -> Media:
    if isinstance(picture, np.ndarray):
        if (
            picture.dtype != np.uint8
            or picture.ndim < 2
            or picture.shape[2:] not in ((), (3,), (4,))
        ):
            raise InputError(
                f"a picture is {picture.dtype} {list(picture.shape)}: expected uint8 "
                "[height, width], or with 3 or 4 channels last; sound goes in quern.Audio"
            )
        picture = Image.fromarray(picture)
    if not isinstance(picture, Image.Image):
        return _file(_IMAGE, picture)
    upright = ImageOps.exif_transpose(picture)
    if upright.has_transparency_data or upright.mode.startswith("I;16"):
        # Pillow's conversion would drop the one and clip the other.
        file = io.BytesIO()
        (upright.convert("RGBA") if upright.has_transparency_data else upright).save(
            file, "PNG", compress_level=0
        )
        return Media(_IMAGE, data=file.getvalue())
    return Media(_IMAGE, None, upright.convert("RGB").tobytes(), *upright.size)


def recording(sound: object) -> Media:
    source, rate = (
        (sound.source, sound.sample_rate)
        if isinstance(sound, Audio)
        else (sound, Audio.sample_rate)
    )
    if not isinstance(source, np.ndarray):
        return _file(_AUDIO, source)
    has_channels = source.ndim == 2 and source.shape[1] < source.shape[0]
    if not (source.ndim == 1 or has_channels) or not (
        source.dtype.kind == "f" or source.dtype in (np.int16, np.int32)
    ):
        raise InputError(
            f"a recording is {source.dtype} {list(source.shape)}: expected floats, int16 or int32, "
            "as [frames] or [frames, channels]"
        )
    samples = source if source.dtype.kind == "f" else source / -float(np.iinfo(source.dtype).min)
    mono = samples.mean(axis=1) if has_channels else samples
    return Media(
        _AUDIO,
        data=mono.astype(np.float32).tobytes(),
        sample_rate=_arguments.count(rate, "sample_rate"),
    )


def media(item: object) -> Media:
    """Whatever is not marked as sound or video is a picture."""
    if isinstance(item, Audio):
        return recording(item)
    return _file(_VIDEO, item.source) if isinstance(item, Video) else _picture(item)


def is_one_input(value: object) -> bool:
    """Rather than a collection of them, as an array of strings or of pictures is."""
    if isinstance(value, np.ndarray):
        return value.dtype.kind not in "OTU" and value.ndim < 4
    return isinstance(value, str | bytes | bytearray | memoryview) or not isinstance(
        value, Iterable
    )


def listed(items: object) -> list[object]:
    return [] if items is None else list(items) if isinstance(items, list | tuple) else [items]


def attachments(images: object, audio: object) -> tuple[list[Media], list[Media]]:
    """What goes before a text, and what goes after it."""
    return [media(image) for image in listed(images)], [recording(clip) for clip in listed(audio)]


def _base64(data: str, name: str) -> bytes:
    try:
        return base64.b64decode(data, validate=True)
    except binascii.Error:
        raise InputError(f"{name} is not valid base64") from None


def _part(part: object, name: str) -> str | Media:
    if isinstance(part, str):
        return _arguments.text(part, name)
    if isinstance(part, Media):
        return part
    if not isinstance(part, Mapping):
        return media(part)
    match part:
        case {"type": "text", "text": words}:
            return _arguments.text(words, name)
        case {"type": "image", "image": picture}:
            return _picture(picture)
        case {"type": "audio", "audio": sound}:
            return recording(sound)
        case {"type": "image_url", "image_url": {"url": str(url)}} if url.startswith("data:"):
            return Media(_IMAGE, data=_base64(url.partition(",")[2], name))
        case {"type": "input_audio", "input_audio": {"data": str(data)}}:
            return Media(_AUDIO, data=_base64(data, name))
    raise InputError(f"{name} is no text, image, audio, input_audio, or image_url with a data: URL")


def _tool_call(call: object, name: str) -> tuple[str, str, str]:
    match call:
        case {"id": str(id), "function": {"name": str(function), "arguments": arguments}}:
            return id, function, _arguments.json_text(arguments)
    raise InputError(f"{name} has a tool call without an id, or a function's name and arguments")


def _message(fields: object, name: str) -> Message:
    if not isinstance(fields, Mapping) or "role" not in fields:
        raise TypeError(f"{name} is no message: expected a dict with a role and a content")
    content, attached, after_text = "", [], False
    for index, given in enumerate(listed(fields.get("content"))):
        part = _part(given, f"{name}.content[{index}]")
        if isinstance(part, Media):
            attached.append(part._replace(offset=len(content.encode())))
        else:  # joined as the server joins them
            touches = after_text and content[-1:].strip() and part[:1].strip()
            content += "\n" + part if touches else part
        after_text = isinstance(part, str)
    return Message(
        _arguments.text(fields["role"], f"{name}.role"),
        content,
        attached,
        _arguments.text(fields.get("reasoning") or fields.get("reasoning_content") or "", name),
        [_tool_call(call, name) for call in fields.get("tool_calls") or []],
        _arguments.text(fields.get("tool_call_id") or "", name),
    )


def is_conversation(value: object) -> bool:
    return isinstance(value, Sequence) and len(value) > 0 and isinstance(value[0], Mapping)


def conversation(
    given: str | Iterable[object], system: str | None, around: tuple[list[Media], list[Media]]
) -> list[Message]:
    before, after = around
    if isinstance(given, str):
        given = [{"role": "user", "content": [*before, given, *after]}]
    elif before or after:
        raise InputError(
            "images and audio go with a text: in a conversation, put them in a content list"
        )
    opening = [] if system is None else [_message({"role": "system", "content": system}, "system")]
    return opening + [_message(fields, f"messages[{index}]") for index, fields in enumerate(given)]
