"""Stages that add a column to a dataset. Ray runs a batch again if its worker is lost."""

from collections.abc import Callable, Mapping
from typing import Any

import pyarrow as pa
from ray.data import ActorPoolStrategy, Dataset

from quern._model import Model, load
from quern.ray._placement import place

Work = Callable[[Model, list[Any]], pa.Array]


class Stage:
    """Loads the model once in each worker. Batches are Arrow's, so other columns pass unchanged."""

    def __init__(
        self, model: str, loading: Mapping[str, Any], work: Work, column: str, output: str
    ) -> None:
        self._model = load(model, **loading)
        self._work, self._column, self._output = work, column, output

    def __call__(self, batch: pa.Table) -> pa.Table:
        if self._column not in batch.column_names:
            raise ValueError(f"there is no column {self._column!r}, only {batch.column_names}")
        if self._output in batch.column_names:
            raise ValueError(f"there is a column {self._output!r} already: name another output")
        if batch[self._column].null_count > 0:
            raise ValueError(f"the column {self._column!r} has nulls: filter them out first")
        return batch.append_column(
            self._output, self._work(self._model, batch[self._column].to_pylist())
        )


def _add_stage(
    dataset: Dataset,
    model: str,
    work: Work,
    column: str,
    output: str,
    batch_size: int,
    replicas: int | None,
    cpus: int | None,
    loading: Mapping[str, Any] | None,
) -> Dataset:
    loading = {"streams": 64, **(loading or {})}
    placement = place(replicas, cpus, loading.get("device", "auto"))
    return dataset.map_batches(
        Stage,
        fn_constructor_args=(model, {"threads": placement.cpus, **loading}, work, column, output),
        batch_size=batch_size,
        batch_format="pyarrow",
        compute=ActorPoolStrategy(size=placement.replicas),
        **placement.resources,
    )


def embed(
    dataset: Dataset,
    model: str,
    *,
    column: str = "text",
    output: str = "embedding",
    batch_size: int = 1024,
    replicas: int | None = None,
    cpus: int | None = None,
    loading: Mapping[str, Any] | None = None,
    **options: Any,
) -> Dataset:
    """Adds vectors. `loading` is for `quern.load`, and `options` are for `Model.embed`."""

    def work(loaded: Model, inputs: list[Any]) -> pa.Array:
        vectors = loaded.embed(inputs, **options)
        return pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])

    return _add_stage(dataset, model, work, column, output, batch_size, replicas, cpus, loading)


def generate(
    dataset: Dataset,
    model: str,
    *,
    column: str = "text",
    output: str = "reply",
    batch_size: int = 256,
    replicas: int | None = None,
    cpus: int | None = None,
    loading: Mapping[str, Any] | None = None,
    **options: Any,
) -> Dataset:
    """Adds what `Model.generate` gives."""

    def work(loaded: Model, prompts: list[Any]) -> pa.Array:
        return pa.array(map(str, loaded.generate(prompts, **options)), pa.string())

    return _add_stage(dataset, model, work, column, output, batch_size, replicas, cpus, loading)


def chat(
    dataset: Dataset,
    model: str,
    *,
    column: str = "text",
    output: str = "reply",
    batch_size: int = 256,
    replicas: int | None = None,
    cpus: int | None = None,
    loading: Mapping[str, Any] | None = None,
    **options: Any,
) -> Dataset:
    """Adds what `Model.chat` gives for a column of texts, or of lists of messages."""

    def work(loaded: Model, conversations: list[Any]) -> pa.Array:
        return pa.array(map(str, loaded.chat(conversations, **options)), pa.string())

    return _add_stage(dataset, model, work, column, output, batch_size, replicas, cpus, loading)


def image(
    dataset: Dataset,
    model: str,
    *,
    column: str = "text",
    output: str = "png",
    batch_size: int = 4,
    replicas: int | None = None,
    cpus: int | None = None,
    loading: Mapping[str, Any] | None = None,
    **options: Any,
) -> Dataset:
    """Adds the bytes of PNG files. A seed holds for every row, however the rows are batched."""

    def work(loaded: Model, prompts: list[Any]) -> pa.Array:
        return pa.array((loaded._pngs(prompt, **options)[0] for prompt in prompts), pa.binary())

    return _add_stage(dataset, model, work, column, output, batch_size, replicas, cpus, loading)
