import io
import runpy
import sys

import numpy as np
import psutil
import pyarrow as pa
import pytest
import quern
import quern.ray
import ray
from PIL import Image
from pyarrow import parquet

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
GEMMA = "tests/fixtures/models/gemma4-e"
PAINTER = "tests/fixtures/pictures/z-image"
EXACT = {"deterministic": True, "device": "cpu"}


def rows_of(texts, blocks):
    rows = [{"id": index, "text": text} for index, text in enumerate(texts)]
    return ray.data.from_items(rows, override_num_blocks=blocks)


def column_of(dataset, name):
    return [row[name] for row in sorted(dataset.take_all(), key=lambda row: row["id"])]


def workers():
    return [
        each
        for each in psutil.process_iter(["cmdline"])
        if "MapBatches(Stage)" in " ".join(each.info["cmdline"] or [])
    ]


def test_no_row_is_lost_or_doubled_when_a_worker_is_killed():
    texts = [f"Parcel {index} is late." for index in range(10_000)]
    embedded = quern.ray.embed(rows_of(texts, 50), EMBEDDER, batch_size=200, loading=EXACT)
    ids, vectors, victim = [], [], None
    for batch in embedded.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
        ids += batch["id"].to_pylist()
        vectors += batch["embedding"].to_pylist()
        if victim is None and len(ids) >= 2_000:
            assert len({worker.ppid() for worker in workers()}) == 2  # one on each node
            victim = workers()[0]
            assert victim.cpu_percent(interval=0.5) > 10  # so it is in the midst of a batch
            victim.kill()
    assert sorted(ids) == list(range(10_000))
    expected = quern.load(EMBEDDER, **EXACT).embed(texts)
    np.testing.assert_array_equal(np.array(vectors, np.float32), expected[ids])


def test_text_and_pictures_are_those_of_one_process():
    texts = ["a", "b c", "d e f", "g"]
    options = {"max_tokens": 6, "seed": 3}
    model = quern.load(GEMMA, **EXACT)
    rows = quern.ray.generate(rows_of(texts, 2), GEMMA, loading=EXACT, **options)
    assert column_of(rows, "reply") == model.generate(texts, **options)
    rows = quern.ray.chat(rows_of(texts, 2), GEMMA, loading=EXACT, **options)
    assert column_of(rows, "reply") == model.chat(texts, **options)

    options = {"size": (32, 16), "steps": 1, "seed": 3}
    painter = quern.load(PAINTER, **EXACT)
    files = column_of(quern.ray.image(rows_of(texts, 2), PAINTER, loading=EXACT, **options), "png")
    assert [Image.open(io.BytesIO(file)).tobytes() for file in files] == [
        painter.image(text, **options).tobytes() for text in texts
    ]


def test_a_missing_column_is_named():
    with pytest.raises(Exception, match="no column 'body'"):
        quern.ray.generate(rows_of(["a"], 1), GEMMA, column="body", replicas=1).take_all()


def test_the_example_embeds_parquet_files(tmp_path, monkeypatch):
    parquet.write_table(pa.table({"text": ["a", "b"]}), tmp_path / "from.parquet")
    monkeypatch.setattr(
        sys, "argv", ["", EMBEDDER, str(tmp_path / "from.parquet"), str(tmp_path / "to")]
    )
    runpy.run_path("examples/python/embed_on_ray.py")
    assert np.shape(parquet.read_table(tmp_path / "to")["embedding"].to_pylist()) == (2, 384)
