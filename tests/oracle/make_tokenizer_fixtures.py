"""Writes tests/fixtures/tokenizers: small vocabularies, and the ids that their libraries give."""

import json
from pathlib import Path

from tokenizer_styles import small_styles
from tokenizer_texts import HARD

FOLDER = Path(__file__).parents[1] / "fixtures" / "tokenizers"


def record(style):
    parsed = [style.encode(text, True) for text in HARD]
    plain = [style.encode(text, False) for text in HARD]
    return {
        "name": style.name,
        "file": style.file.name,
        "patch": style.patch,
        "ids": parsed,
        # Without parsing special tokens; null where that changes nothing.
        "plain_ids": [None if a == b else b for a, b in zip(parsed, plain, strict=True)],
    }


def main():
    FOLDER.mkdir(parents=True, exist_ok=True)
    lines = [HARD, *map(record, small_styles(FOLDER))]
    text = "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines)
    (FOLDER / "expected.jsonl").write_text(text)


if __name__ == "__main__":
    main()
