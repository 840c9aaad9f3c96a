from __future__ import annotations

import io
import os
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from quern import _arguments, _core, _inputs, _jobs
from quern._errors import error_for
from quern._inputs import Conversation, Embeddable, Recording
from quern._options import ChatOptions, ImageOptions, TextOptions
from quern._reply import Reply, reply_of

if TYPE_CHECKING:
    from typing_extensions import Unpack

_INVALID_STATE = 4  # as in quern.h


class Model:
    """What `load` gives. Threads may share it, and their requests then share its steps.

    A method that is given a list gives a list, or an array with a row for each item.
    """

    def __init__(self, core: _core.Model, streams: int) -> None:
        self._core: _core.Model | None = core
        self._ahead = 2 * streams  # so that one long answer leaves no stream idle
        self.family, self.device, notes, self.context, self.dimensions = core.describe()
        self.notes = notes.decode(errors="replace").splitlines()

    def __repr__(self) -> str:
        return f"<quern.Model {self.family} on {self.device}>"

    def __enter__(self) -> Model:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Frees its memory, once the requests that are under way have ended."""
        self._core = None

    def _open(self) -> _core.Model:
        if self._core is None:
            raise error_for(_INVALID_STATE, b"the model is closed")
        return self._core

    @overload
    def generate(  # type: ignore[overload-overlap]
        self,
        prompt: str,
        max_tokens: int | None = ...,
        temperature: float | None = ...,
        **options: Unpack[TextOptions],
    ) -> Reply: ...
    @overload
    def generate(
        self,
        prompt: Iterable[str],
        max_tokens: int | None = ...,
        temperature: float | None = ...,
        **options: Unpack[TextOptions],
    ) -> list[Reply]: ...
    def generate(
        self,
        prompt: str | Iterable[str],
        max_tokens: int | None = None,
        temperature: float | None = None,
        **options: Unpack[TextOptions],
    ) -> Reply | list[Reply]:
        """Continues a text as it is, with no template. To ask a question, use `chat`."""
        start = self._text_starter(max_tokens, temperature, **options)
        results = _jobs.run(_arguments.texts(prompt, "prompt"), start, self._ahead, "prompt")
        return reply_of(results[0]) if isinstance(prompt, str) else list(map(reply_of, results))

    @overload
    def chat(  # type: ignore[overload-overlap]
        self,
        messages: str | Conversation,
        max_tokens: int | None = ...,
        temperature: float | None = ...,
        **options: Unpack[ChatOptions],
    ) -> Reply: ...
    @overload
    def chat(
        self,
        messages: Sequence[str | Conversation],
        max_tokens: int | None = ...,
        temperature: float | None = ...,
        **options: Unpack[ChatOptions],
    ) -> list[Reply]: ...
    def chat(
        self,
        messages: str | Conversation | Sequence[str | Conversation],
        max_tokens: int | None = None,
        temperature: float | None = None,
        **options: Unpack[ChatOptions],
    ) -> Reply | list[Reply]:
        """Answers a user's text, or a list of messages in OpenAI's form."""
        start = self._chat_starter(max_tokens, temperature, **options)
        if isinstance(messages, str) or _inputs.is_conversation(messages):
            return reply_of(_jobs.run([messages], start, 1)[0])
        return list(map(reply_of, _jobs.run(list(messages), start, self._ahead, "conversation")))

    def stream(
        self,
        prompt: str | Conversation,
        max_tokens: int | None = None,
        temperature: float | None = None,
        **options: Unpack[ChatOptions],
    ) -> Generator[str, None, None]:
        """Gives in pieces what `generate` gives for a text, or `chat` for a list of messages.

        Closing or dropping the generator cancels the request.
        """
        if not isinstance(prompt, str):
            return _jobs.pieces(self._chat_starter(max_tokens, temperature, **options)(prompt))
        start = self._text_starter(max_tokens, temperature, **options)
        return _jobs.pieces(start(_arguments.text(prompt, "prompt")))

    def _text_starter(
        self,
        max_tokens: int | None,
        temperature: float | None,
        images: object = None,
        audio: object = None,
        **sampling: object,
    ) -> Callable[[str], _core.Job]:
        core, limits = self._open(), _arguments.limits(max_tokens, temperature, sampling)
        before, after = _inputs.attachments(images, audio)
        return lambda text: core.generate(text, before + after, *limits)

    def _chat_starter(
        self,
        max_tokens: int | None,
        temperature: float | None,
        system: str | None = None,
        images: object = None,
        audio: object = None,
        reasoning: str | None = None,
        tools: object = None,
        tool_choice: str | None = None,
        schema: object = None,
        **sampling: object,
    ) -> Callable[[Any], _core.Job]:
        core, limits = self._open(), _arguments.limits(max_tokens, temperature, sampling)
        around = _inputs.attachments(images, audio)
        structure = (_arguments.json_text(tools), tool_choice, _arguments.json_text(schema))
        return lambda given: core.chat(
            _inputs.conversation(given, system, around), *limits, reasoning, *structure
        )

    def embed(
        self,
        texts: Embeddable | Iterable[Embeddable],
        *,
        task: str | None = None,
        dimensions: int | None = None,
        truncate: bool = False,
    ) -> NDArray[np.float32]:
        """Gives unit vectors. A str is a text; a Path, an image or an array is a picture."""
        core, width = self._open(), _arguments.count(dimensions, "dimensions")
        items: list[object] = [texts]
        alone = _inputs.is_one_input(texts)
        if not alone and isinstance(texts, Iterable):
            items = list(texts)
        inputs = [
            (_arguments.text(item, f"input[{index}]"), None)
            if isinstance(item, str)
            else ("", _inputs.media(item))
            for index, item in enumerate(items)
        ]
        values = _jobs.floats(inputs, lambda batch: core.embed(batch, task, width, truncate))
        return values if alone else values.reshape(len(items), width or self.dimensions)

    def rerank(
        self, query: str, documents: Iterable[str], *, truncate: bool = False
    ) -> NDArray[np.float32]:
        """Gives a score for each document, in their order. Higher is more relevant."""
        core, query = self._open(), _arguments.text(query, "the query")
        listed = _arguments.texts(documents, "documents")
        return _jobs.floats(listed, lambda batch: core.rerank(query, batch, truncate))

    @overload
    def transcribe(
        self, audio: Recording, *, language: str | None = ..., hint: str = ...
    ) -> str: ...
    @overload
    def transcribe(
        self, audio: list[Recording], *, language: str | None = ..., hint: str = ...
    ) -> list[str]: ...
    def transcribe(
        self, audio: Recording | list[Recording], *, language: str | None = None, hint: str = ""
    ) -> str | list[str]:
        """Turns speech of any length into text. A bare array is taken to be at 16 kHz."""
        core, hint = self._open(), _arguments.text(hint, "the hint")
        results = _jobs.run(
            _inputs.listed(audio),
            lambda sound: core.transcribe(_inputs.recording(sound), language, hint),
            self._ahead,
            "recording",
        )
        return (
            [result.text for result in results]
            if isinstance(audio, list | tuple)
            else results[0].text
        )

    @overload
    def image(self, prompt: str, **options: Unpack[ImageOptions]) -> Image.Image: ...  # type: ignore[overload-overlap]
    @overload
    def image(
        self, prompt: Iterable[str], **options: Unpack[ImageOptions]
    ) -> list[Image.Image]: ...
    def image(
        self, prompt: str | Iterable[str], **options: Unpack[ImageOptions]
    ) -> Image.Image | list[Image.Image]:
        """Draws a picture. In a list, each prompt has the seed after that of the one before."""
        pictures: list[Image.Image] = [
            Image.open(io.BytesIO(png)) for png in self._pngs(prompt, **options)
        ]
        return pictures[0] if isinstance(prompt, str) else pictures

    def _pngs(
        self,
        prompt: str | Iterable[str],
        *,
        size: tuple[int, int] | None = None,
        steps: int | None = None,
        seed: int | None = None,
        guidance: float | None = None,
        negative_prompt: str = "",
    ) -> list[bytes]:
        core, negative = self._open(), _arguments.text(negative_prompt, "negative_prompt")
        width, height = (_arguments.count(side, "a side") for side in size or (None, None))
        prompts = _arguments.texts(prompt, "prompt")

        def start(index: int) -> _core.Job:
            own_seed = None if seed is None else _arguments.seed(seed, index)
            return core.draw(
                prompts[index],
                negative,
                width,
                height,
                _arguments.count(steps, "steps"),
                guidance,
                own_seed,
            )

        return [result.png for result in _jobs.run(range(len(prompts)), start, 2, "prompt")]


def load(
    name: str | os.PathLike[str],
    *,
    device: str = "auto",
    threads: int | None = None,
    context: int | None = None,
    memory: int | None = None,
    streams: int = 16,
    deterministic: bool = False,
    quantize: Literal["q8", "q4"] | None = None,
    cache: Literal["bf16", "q8"] = "bf16",
    progress: Callable[[str, int, int], object] | None = None,
) -> Model:
    """Opens a folder, a file or a hub name, which is downloaded if need be.

    `memory` is in bytes. `progress(what, done, total)` hears of the download and the loading.
    """
    core = _core.open_model(
        os.fsencode(name),
        device,
        quantize,
        cache,
        _arguments.count(memory, "memory", 2**63 - 1),
        _arguments.count(threads, "threads"),
        _arguments.count(context, "context"),
        _arguments.count(streams, "streams"),
        deterministic,
        progress,
    )
    return Model(core, streams)
