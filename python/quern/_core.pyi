from collections.abc import Callable, Sequence

from quern._inputs import Media, Message

VERSION: str
MOST_INPUTS: int

class Sampler:
    def set(self, setting: int, value: float, /) -> Sampler: ...
    def seed(self, seed: int, /) -> Sampler: ...

class Job:
    def next_text(self) -> str | None: ...
    def result(
        self,
    ) -> tuple[str, str, list[tuple[str, str, str]], list[int], int, int, int, bytes, bytes]: ...
    def cancel(self) -> None: ...

class Model:
    def describe(self) -> tuple[str, str, bytes, int, int]: ...
    def generate(
        self,
        prompt: str,
        media: Sequence[Media],
        sampler: Sampler,
        max_tokens: int,
        stop: Sequence[str],
        /,
    ) -> Job: ...
    def chat(
        self,
        messages: Sequence[Message],
        sampler: Sampler,
        max_tokens: int,
        stop: Sequence[str],
        reasoning: str | None,
        tools: str,
        tool_choice: str | None,
        schema: str,
        /,
    ) -> Job: ...
    def embed(
        self,
        inputs: Sequence[tuple[str, Media | None]],
        task: str | None,
        dimensions: int,
        truncate: bool,
        /,
    ) -> Job: ...
    def rerank(self, query: str, documents: Sequence[str], truncate: bool, /) -> Job: ...
    def transcribe(self, recording: Media, language: str | None, hint: str, /) -> Job: ...
    def draw(
        self,
        prompt: str,
        negative_prompt: str,
        width: int,
        height: int,
        steps: int,
        guidance: float | None,
        seed: int | None,
        /,
    ) -> Job: ...

def open_model(
    name: bytes,
    device: str | None,
    quantize: str | None,
    cache: str | None,
    memory: int,
    threads: int,
    context: int,
    streams: int,
    deterministic: bool,
    progress: Callable[[str, int, int], object] | None,
) -> Model: ...
