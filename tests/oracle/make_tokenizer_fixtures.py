"""Writes tests/fixtures/tokenizers: small vocabularies, and the ids that their libraries give."""

import itertools
import json
from pathlib import Path

from tokenizer_styles import patched, small_styles
from tokenizer_texts import HARD, HARD_FOR_BERT
from tokenizers import Tokenizer

FOLDER = Path(__file__).parents[1] / "fixtures" / "tokenizers"
TEXTS = HARD + HARD_FOR_BERT


def pairs(style):
    """Two texts of every proportion, with room for an odd and an even number of tokens."""
    document = patched(json.loads(style.file.read_text()), style.patch)
    tokenizer = Tokenizer.from_str(json.dumps(document))
    for limit, left, right in itertools.product([9, 10], [0, 3, 4, 9], [0, 3, 4, 8, 9]):
        first, second = " ".join("abcdefghi"[:left]), " ".join("rstuvwxyz"[:right])
        tokenizer.enable_truncation(limit)
        both = tokenizer.encode(first, second)
        texts = {"first": first, "second": second, "limit": limit}
        yield texts | {"ids": both.ids, "types": both.type_ids}


def record(style):
    parsed = [style.encode(text, True) for text in TEXTS]
    plain = [style.encode(text, False) for text in TEXTS]
    return {
        "name": style.name,
        "file": style.file.name,
        "patch": style.patch,
        "ids": parsed,
        # Without parsing special tokens; null where that changes nothing.
        "plain_ids": [None if a == b else b for a, b in zip(parsed, plain, strict=True)],
        "pairs": list(pairs(style)) if style.name in ("bert", "bert-processing") else [],
    }


def main():
    FOLDER.mkdir(parents=True, exist_ok=True)
    lines = [TEXTS, *map(record, small_styles(FOLDER))]
    text = "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines)
    (FOLDER / "expected.jsonl").write_text(text)


if __name__ == "__main__":
    main()
