import base64
import json
import wave
from pathlib import Path

import numpy as np
import pytest
import quern
from PIL import Image
from programs import CLIP, EMBEDDER, GEMMA, MEDIA_EMBEDDER, PAINTER, PICTURE, RERANKER, on_cpu

TEXTS = ["A cat sits on the mat.", "Stocks fell sharply.", "A kitten rests on a rug."]


def samples_and_rate():
    with wave.open(CLIP) as file:
        frames = np.frombuffer(file.readframes(file.getnframes()), np.int16)
        return frames.reshape(-1, file.getnchannels()), file.getframerate()


def test_vectors_are_those_of_the_command_line(load, tmp_path):
    model = load(EMBEDDER)
    vectors = model.embed(TEXTS)
    on_cpu("embed", EMBEDDER, *TEXTS, "--out", tmp_path / "v.npy")
    assert vectors.dtype == np.float32 and vectors.flags.writeable
    np.testing.assert_allclose(vectors, np.load(tmp_path / "v.npy"), atol=1e-6)
    assert vectors[0] @ vectors[2] > vectors[0] @ vectors[1] + 0.3
    np.testing.assert_array_equal(model.embed(TEXTS[1]), vectors[1])
    np.testing.assert_array_equal(model.embed(np.array(TEXTS)), vectors)
    assert model.embed([]).shape == (0, 384)


def test_a_text_that_is_too_long_is_refused_or_cut(load):
    with pytest.raises(quern.InputError, match=r"input\[1\] has \d+ tokens"):
        load(EMBEDDER).embed(["a", "a " * 999])
    assert load(EMBEDDER).embed("a " * 999, truncate=True).shape == (384,)


def test_more_texts_than_one_job_takes_keep_their_order(load):
    model = load(MEDIA_EMBEDDER)
    texts = ["a", "b c", "d"]
    np.testing.assert_array_equal(model.embed(texts * 700), np.tile(model.embed(texts), (700, 1)))


def test_scores_are_those_of_the_command_line(load):
    scores = load(RERANKER).rerank("How did the market do?", TEXTS)
    lines = on_cpu("rerank", RERANKER, "How did the market do?", *TEXTS, "--json").splitlines()
    expected = {row["index"]: row["score"] for row in map(json.loads, lines)}
    np.testing.assert_allclose(scores, [expected[index] for index in range(3)], rtol=1e-5)
    assert scores.argmax() == 1


def test_every_form_of_a_picture_or_a_sound_gives_the_files_vector(load, tmp_path):
    model = load(MEDIA_EMBEDDER)
    on_cpu("embed", MEDIA_EMBEDDER, "--image", PICTURE, "--out", tmp_path / "v.npy")
    picture = Image.open(PICTURE).convert("RGB")
    turned = picture.transpose(Image.Transpose.ROTATE_90)
    turned.getexif()[0x0112] = 6
    forms = [
        Path(PICTURE),
        Path(PICTURE).read_bytes(),
        picture,
        np.asarray(picture),
        picture.convert("RGBA"),
        turned,
    ]
    vectors = model.embed(["a b", *forms])
    np.testing.assert_allclose(vectors[1:], np.load(tmp_path / "v.npy").repeat(6, 0), atol=1e-6)
    np.testing.assert_array_equal(vectors[0], model.embed("a b"))
    clear, white = Image.new("RGBA", (9, 9)), Image.new("RGB", (9, 9), "white")
    np.testing.assert_array_equal(model.embed(clear), model.embed(white))

    samples, rate = samples_and_rate()
    sounds = model.embed(
        [quern.Audio(CLIP), quern.Audio(samples, rate), quern.Audio(samples[:, 0] / 32768, rate)]
    )
    np.testing.assert_allclose(sounds, sounds[[0, 0, 0]], atol=1e-6)
    assert not np.allclose(sounds[0], model.embed(quern.Audio(samples, rate * 2)), atol=1e-3)


def test_a_chat_sees_and_hears_as_the_command_line_does(load):
    model = load(GEMMA)
    flags = ["--image", PICTURE, "--audio", CLIP, "-n", 8, "--seed", 2, "--json"]
    expected = json.loads(on_cpu("run", GEMMA, "a é", *flags))["ids"]
    assert model.chat("a é", 8, seed=2, images=Image.open(PICTURE), audio=CLIP).ids == expected
    url = "data:image/png;base64," + base64.b64encode(Path(PICTURE).read_bytes()).decode()
    content = [{"type": "image_url", "image_url": {"url": url}}, "a é", quern.Audio(CLIP)]
    assert model.chat([{"role": "user", "content": content}], 8, seed=2).ids == expected
    raw = json.loads(on_cpu("run", GEMMA, "a", "--raw", *flags))["ids"]
    assert model.generate("a", 8, seed=2, images=[PICTURE], audio=[CLIP]).ids == raw


def test_a_transcript_is_that_of_the_command_line(load):
    expected = on_cpu("transcribe", GEMMA, CLIP, "--context", 512).strip()
    texts = load(GEMMA).transcribe([CLIP, quern.Audio(*samples_and_rate())])
    assert expected and [text.strip() for text in texts] == [expected] * 2


def test_a_picture_is_that_of_the_command_line(load, tmp_path):
    pictures = load(PAINTER).image(["a mill", "a mill"], size=(48, 32), steps=2, seed=6)
    on_cpu(
        "image",
        PAINTER,
        "a mill",
        "--size",
        "48x32",
        "--steps",
        2,
        "--seed",
        7,
        "-o",
        tmp_path / "p.png",
    )
    expected = Image.open(tmp_path / "p.png").tobytes()
    assert [picture.tobytes() == expected for picture in pictures] == [False, True]
    assert "Seed: 7" in pictures[1].info["parameters"]


@pytest.mark.parametrize(
    ("item", "words"),
    [
        (np.zeros((3, 8, 8), np.uint8), "channels last"),
        (np.zeros((8, 8, 3)), "float64"),
        (quern.Audio(np.zeros((2, 900))), r"\[frames, channels\]"),
        (b"not a picture", r"input\[0\]"),
    ],
)
def test_bad_media_are_named(load, item, words):
    with pytest.raises(quern.Error, match=words):
        load(MEDIA_EMBEDDER).embed(item)
