"""Compares quern's ids with the reference libraries' on random texts, and times both.

Runs the small tokenizers of every style, and the tokenizer.json of each model named. Build the
target tokenizer_driver first.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from huggingface_hub import hf_hub_download
from tokenizer_styles import (
    SPECIAL,
    Style,
    bert_gguf,
    bert_lines,
    byte_level_gguf,
    gemma4_gguf,
    hugging_face_encoder,
    patched,
    ranked,
    sentencepiece_gguf,
    small_styles,
)
from tokenizer_texts import HARD, HARD_FOR_BERT, PROSE, SPACES

CHARACTERS = [chr(code) for code in range(0x110000) if not 0xD800 <= code < 0xE000]


def random_texts(count, spellings, seed):
    rng = random.Random(seed)
    hard = "".join(HARD + HARD_FOR_BERT)

    def excerpt(text):
        start = rng.randrange(len(text))
        return text[start : start + rng.randint(1, 24)]

    makers = [
        lambda: excerpt(hard),
        lambda: excerpt(PROSE),
        lambda: rng.choice(hard) * rng.choice([1, 1, 2, 3, 40]),
        lambda: rng.choice(SPACES + "   \n\n") * rng.randint(1, 3),
        lambda: rng.choice(spellings),
        lambda: excerpt(rng.choice(spellings)),
        lambda: chr(rng.randrange(0x300, 0x370)),
        lambda: chr(rng.randrange(rng.choice([0x80, 0x3000, 0xD800]))),
        lambda: CHARACTERS[rng.randrange(0x20000)],
    ]
    return ["".join(rng.choice(makers)() for _ in range(rng.randint(1, 12))) for _ in range(count)]


def every_character():
    """Each code point beside letters, digits, spaces and marks, which tell its class."""
    framed = [f"e{c}e 1{c}1  {c}E\u0301{c}\u0316\n" for c in CHARACTERS]
    return ["".join(framed[start : start + 16]) for start in range(0, len(framed), 16)]


def run_driver(driver, file, cases):
    """The seconds that loading took, the seconds that encoding took, and the ids."""
    records = b"".join(b"%d %d\n%s" % (p, len(t.encode()), t.encode()) for t, p in cases)
    result = subprocess.run([driver, file], input=records, stdout=subprocess.PIPE, check=True)
    load, *rows = (line.split() for line in result.stdout.splitlines())
    ids = [list(map(int, row[1:])) for row in rows]
    return float(load[0]), sum(float(row[0]) for row in rows), ids


def compare(driver, style, cases):
    file = style.file
    if style.patch:
        file = file.with_name("patched.json")
        file.write_text(json.dumps(patched(json.loads(style.file.read_text()), style.patch)))
    load, seconds, actual = run_driver(driver, file, cases)
    start = time.process_time()
    expected = [style.encode(*case) for case in cases]
    reference_seconds = time.process_time() - start
    wrong = [case for case, a, b in zip(cases, actual, expected, strict=True) if a != b]
    megabytes = sum(len(text.encode()) for text, _ in cases) / 1e6
    print(
        f"{style.name}: {len(wrong)} of {len(cases)} differ; loads in {load:.3f} s; "
        f"{megabytes / seconds:.1f} MB/s, reference {megabytes / reference_seconds:.1f}",
        flush=True,
    )
    for case in sorted(wrong, key=lambda case: len(case[0]))[:3]:
        print(f"  {case!a}")
    return len(wrong)


def model_styles(folder, model):
    """For NAME=FAMILY, also the model's vocabulary as GGUF, and as ranks or a vocab.txt."""
    name, _, family = model.partition("=")
    file = Path(hf_hub_download(name, "tokenizer.json"))
    document = json.loads(file.read_text()) | {"truncation": None, "padding": None}
    styles = [Style(name, file, hugging_face_encoder(document))]
    if family == "sentencepiece":
        serialized = Path(hf_hub_download(name, "tokenizer.model")).read_bytes()
        styles.append(sentencepiece_gguf(folder / "sentencepiece-model.gguf", serialized))
    elif family == "gemma4":
        styles.append(gemma4_gguf(folder / "model.gguf", document, "<bos>", "<eos>"))
    elif family == "bert":
        styles.append(bert_gguf(folder / "model.gguf", document))
        styles.append(bert_lines(folder / "vocab-txt", document))
    elif family:
        styles.append(byte_level_gguf(folder / "model.gguf", document, family))
    if family == "gpt-2":
        styles.append(ranked(folder / "gpt-2-tiktoken.ranks", document))
    return styles, [token["content"] for token in document["added_tokens"]]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("driver", type=Path)
    parser.add_argument("models", nargs="*", metavar="NAME[=GGUF_FAMILY]")
    parser.add_argument("--count", type=int, default=20000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--sweep", action="store_true", help="try every code point instead")
    parser.add_argument("--text", type=Path, help="encode this file instead")
    parser.add_argument("--only", nargs="*", help="names of the small styles to run")
    options = parser.parse_args()

    def run(styles, spellings):
        if options.text:
            texts = [options.text.read_text()]
        elif options.sweep:
            texts = every_character()
        else:
            texts = random_texts(options.count, spellings, options.seed)
        cases = [(text, index % 4 != 3) for index, text in enumerate(texts)]
        return sum(compare(options.driver, style, cases) for style in styles)

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        small = [s for s in small_styles(folder) if options.only is None or s.name in options.only]
        wrong = run(small, [*SPECIAL, "<left>", "<right>", "<both>", "<think>", "word", "[SEP]"])
        wrong += sum(run(*model_styles(folder, model)) for model in options.models)
    sys.exit(wrong > 0)


if __name__ == "__main__":
    main()
