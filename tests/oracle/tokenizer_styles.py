"""Small tokenizers of every style that quern reads, each with the library that defines its ids."""

import copy
import io
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import gguf
import sentencepiece
import tiktoken
from sentencepiece.sentencepiece_model_pb2 import ModelProto
from tokenizer_texts import HARD, HARD_FOR_BERT, PROSE
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

MARK = "\u2581"
SPECIAL = ["<unk>", "<s>", "</s>", "<|end|>", "<|end|>x"]
USER_DEFINED = ["<think>", "</think>"]
CORPUS = HARD + [PROSE] * 2

GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
CONTRACTION = "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
SPACE_RULES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
LLAMA3 = (
    CONTRACTION + r"|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + SPACE_RULES
)
LEAD = r"[^\r\n\p{L}\p{N}]?"
UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
O200K = (
    f"{LEAD}{UPPER}*{LOWER}+{CONTRACTION}?|{LEAD}{UPPER}+{LOWER}*{CONTRACTION}?"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|" + SPACE_RULES
)


@dataclass
class Style:
    name: str
    file: Path
    encode: Callable[[str, bool], list[int]]  # (text, parse special tokens), with BOS and EOS
    patch: dict | None = None  # a JSON merge patch to apply to `file`


def patched(document, patch):
    if not isinstance(patch, dict):
        return copy.deepcopy(patch)
    result = dict(document) if isinstance(document, dict) else {}
    for key, value in patch.items():
        result[key] = patched(result.get(key), value)
    return result


def hugging_face_encoder(document):
    tokenizer = Tokenizer.from_str(json.dumps(document))

    def encode(text, parse_special):
        tokenizer.encode_special_tokens = not parse_special
        return tokenizer.encode(text).ids

    return encode


def sequence(key, *steps):
    return {"type": "Sequence", key: list(steps)}


def split(pattern, behavior="Isolated", invert=False, kind="Regex"):
    return {"type": "Split", "pattern": {kind: pattern}, "behavior": behavior, "invert": invert}


def byte_level(use_regex=False, add_prefix_space=False):
    return {
        "type": "ByteLevel",
        "use_regex": use_regex,
        "add_prefix_space": add_prefix_space,
        "trim_offsets": True,
    }


def words(*steps):
    return {"pre_tokenizer": sequence("pretokenizers", *steps)}


def template(*items):
    def item(name):
        return {"Sequence" if name == "A" else "SpecialToken": {"id": name, "type_id": 0}}

    tokens = {s: {"id": s, "ids": [SPECIAL.index(s)], "tokens": [s]} for s in items if s != "A"}
    single = [item(name) for name in items]
    return {"type": "TemplateProcessing", "single": single, "pair": [], "special_tokens": tokens}


def added(content, **flags):
    names = ["single_word", "lstrip", "rstrip", "normalized", "special"]
    return {"id": 0, "content": content} | dict.fromkeys(names, False) | flags


PLAIN_ADDED = [added(s, special=True) for s in SPECIAL] + [added(s) for s in USER_DEFINED]
FLAGGED_ADDED = [
    *(added(s, special=True, normalized=True) for s in SPECIAL),
    added("<left>", lstrip=True),
    added("<right>", rstrip=True, special=True),
    added("<both>", lstrip=True, rstrip=True),
    added("word", single_word=True),
    added("two stones", normalized=True),
    added("cafe\u0301!", normalized=True),
    added("\t\t"),
]


def train(pre_tokenizer, size, **options):
    """Learns from whole lines, so that a wrong cut between words changes the ids."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizer
    trainer = trainers.BpeTrainer(
        vocab_size=size, special_tokens=SPECIAL, show_progress=False, max_token_length=8, **options
    )
    lines = [re.sub("|".join(map(re.escape, SPECIAL)), "", line) for line in CORPUS]
    tokenizer.train_from_iterator(lines, trainer)
    return json.loads(tokenizer.to_str()) | {"pre_tokenizer": None, "added_tokens": PLAIN_ADDED}


def train_byte_level():
    whole_lines = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    document = train(whole_lines, 1100, initial_alphabet=pre_tokenizers.ByteLevel.alphabet())
    model = document["model"]
    model["merges"] = [" ".join(pair) for pair in model["merges"]]
    # No merge leads to this token, so only ignore_merges finds it.
    model["vocab"]["\u0120daughter"] = len(model["vocab"])
    return document


def train_space_marked():
    whole_lines = pre_tokenizers.Metaspace(split=False)
    # Rare characters are left to the byte tokens.
    counts = Counter("".join(CORPUS).replace(" ", MARK))
    common = [character for character, count in counts.items() if count > 5]
    document = train(whole_lines, 500, initial_alphabet=common, limit_alphabet=len(common))
    vocab = document["model"]["vocab"]
    vocab |= {f"<0x{byte:02X}>": len(vocab) + byte for byte in range(256)}
    document["model"] |= {"unk_token": "<unk>", "byte_fallback": True, "fuse_unk": True}
    return document


WHOLE_WORDS = {"model": {"ignore_merges": True}}
WITH_BOS = {"post_processor": sequence("processors", byte_level(), template("<s>", "A"))}
NFC = {"normalizer": {"type": "NFC"}}

# By their names in GGUF.
FAMILIES = {
    "gpt-2": {"pre_tokenizer": byte_level(use_regex=True), "post_processor": byte_level()},
    "smollm": words({"type": "Digits", "individual_digits": True}, byte_level(use_regex=True)),
    "llama-bpe": words(split(LLAMA3), byte_level()) | WHOLE_WORDS | WITH_BOS,
    "qwen2": words(split(LLAMA3.replace("{1,3}", "")), byte_level()) | NFC,
    "gpt-4o": words(split(O200K), byte_level()) | WHOLE_WORDS,
    "tekken": words(split(O200K.replace(CONTRACTION + "?", "").replace("{1,3}", "")), byte_level())
    | WHOLE_WORDS
    | WITH_BOS,
    "default": words(
        *map(split, [r"[\p{P}\$\+<=>\^~\|]+", GPT2, r"\p{N}+", "[0-9][0-9][0-9]"]), byte_level()
    ),
}

BEHAVIORS = ["Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"]
BYTE_LEVEL_VARIANTS = {
    **{
        f"split-{behavior}{'-inverted' * invert}": words(
            split(r"[\s,e]", behavior, invert), byte_level()
        )
        for behavior in BEHAVIORS
        for invert in (False, True)
    },
    "empty-matches": words(split(r"\d*|^|$", "MergedWithNext"), byte_level()),
    "scripts": words(split(r"\p{Han}+|[\x{430}-\x{44f}]"), byte_level()),
    "digits-last": words(
        byte_level(use_regex=True), {"type": "Digits", "individual_digits": False}
    ),
    "prefix-space": {"pre_tokenizer": byte_level(use_regex=True, add_prefix_space=True)},
    "added-flags": FAMILIES["qwen2"] | {"added_tokens": FLAGGED_ADDED},
}


def metaspace(scheme, cut):
    step = {"type": "Metaspace", "replacement": MARK, "prepend_scheme": scheme, "split": cut}
    return {"pre_tokenizer": step}


MARK_SPACES = {"type": "Replace", "pattern": {"String": " "}, "content": MARK}
LLAMA2 = {
    "normalizer": sequence("normalizers", {"type": "Prepend", "prepend": MARK}, MARK_SPACES),
    "post_processor": template("<s>", "A"),
}
SPACE_MARKED_VARIANTS = {
    "llama2": LLAMA2,
    "llama2-added-flags": LLAMA2 | {"added_tokens": FLAGGED_ADDED},
    "mistral": metaspace("first", cut=False),
    "metaspace-always": metaspace("always", cut=True),
    "metaspace-never": metaspace("never", cut=True),
    "gemma": {
        "normalizer": MARK_SPACES,
        "pre_tokenizer": split(" ", "MergedWithPrevious", kind="String"),
        "post_processor": template("<s>", "A", "</s>"),
    },
    "fused-unknown": LLAMA2 | {"model": {"byte_fallback": False}},
    "unfused-unknown": LLAMA2 | {"model": {"byte_fallback": False, "fuse_unk": False}},
    "dropped-unknown": LLAMA2 | {"model": {"byte_fallback": False, "unk_token": None}},
    "squeezed-spaces": {
        "normalizer": {"type": "Replace", "pattern": {"Regex": r"\s+"}, "content": MARK}
    },
}


def json_styles(file, document, patches) -> Iterator[Style]:
    file.write_text(json.dumps(document, ensure_ascii=False, separators=(",", ":")) + "\n")
    for name, patch in patches.items():
        yield Style(name, file, hugging_face_encoder(patched(document, patch)), patch)


def write_gguf(file, **keys):
    writer = gguf.GGUFWriter(file, "llama")
    for key, value in keys.items():
        getattr(writer, f"add_{key}")(value)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()


def typed_tokens(document):
    tokenizer = Tokenizer.from_str(json.dumps(document))
    tokens = [tokenizer.id_to_token(i) for i in range(tokenizer.get_vocab_size())]
    types = [gguf.TokenType.NORMAL] * len(tokens)
    for i, token in tokenizer.get_added_tokens_decoder().items():
        types[i] = gguf.TokenType.CONTROL if token.special else gguf.TokenType.USER_DEFINED
    return tokens, types


def byte_level_gguf(file, document, family) -> Style:
    """Stores a tokenizer.json as llama.cpp's converter does."""
    tokens, types = typed_tokens(document)
    write_gguf(
        file,
        tokenizer_model="gpt2",
        tokenizer_pre=family,
        token_list=[*tokens, f"[PAD{len(tokens)}]"],
        token_types=[*types, gguf.TokenType.UNUSED],
        token_merges=document["model"]["merges"],
        bos_token_id=SPECIAL.index("<s>"),
    )
    return Style(f"gguf-{family}", file, hugging_face_encoder(document))


def gemma4_gguf(file, document, bos, eos) -> Style:
    """llama.cpp's converter makes some special tags user-defined; here all of them are."""
    tokens, types = typed_tokens(document)
    for i, token in enumerate(tokens):
        if re.fullmatch("<0x[0-9A-F]{2}>", token):
            types[i] = gguf.TokenType.BYTE
        elif types[i] == gguf.TokenType.CONTROL and "|" in token:
            types[i] = gguf.TokenType.USER_DEFINED
    write_gguf(
        file,
        tokenizer_model="gemma4",
        token_list=tokens,
        token_types=types,
        token_merges=[" ".join(pair) for pair in document["model"]["merges"]],
        bos_token_id=tokens.index(bos),
        eos_token_id=tokens.index(eos),
        add_eos_token=True,
    )
    return Style("gguf-gemma4", file, hugging_face_encoder(document))


def sentencepiece_gguf(file, serialized: bytes) -> Style:
    model = sentencepiece.SentencePieceProcessor(model_proto=serialized)
    proto = ModelProto.FromString(serialized)
    write_gguf(
        file,
        tokenizer_model="llama",
        token_list=[piece.piece for piece in proto.pieces],
        token_scores=[piece.score for piece in proto.pieces],
        token_types=[piece.type for piece in proto.pieces],  # GGUF numbers them alike
        bos_token_id=model.bos_id(),
        add_space_prefix=proto.normalizer_spec.add_dummy_prefix,
    )
    special = [p.piece for p in proto.pieces if p.type in (p.CONTROL, p.UNKNOWN)]
    spellings = re.compile(f"({'|'.join(map(re.escape, special))})")

    def encode(text, parse_special):
        # SentencePiece parses no special tokens: its users encode the texts between them.
        parts = spellings.split(text) if parse_special else [text]
        result = [model.bos_id()]
        for index, part in enumerate(parts):
            result += [model.piece_to_id(part)] if index % 2 else model.encode(part)
        return result

    return Style(f"gguf-{file.stem}", file, encode)


def train_sentencepiece(size, **options):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(line for text in CORPUS for line in text.split("\n")),
        model_writer=model,
        model_type="bpe",
        vocab_size=size,
        character_coverage=0.98,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        user_defined_symbols=USER_DEFINED,
        minloglevel=2,
        **options,
    )
    return model.getvalue()


def ranked(file, document) -> Style:
    """Takes a byte-level vocabulary's order as tiktoken's ranks."""
    byte_of = {letter: byte for byte, letter in gguf.vocab.bytes_to_unicode().items()}
    vocab = document["model"]["vocab"]
    skipped = {token["content"] for token in document["added_tokens"]}
    spelled = [token for token in sorted(vocab, key=vocab.get) if token not in skipped]
    tokens = [bytes(byte_of[letter] for letter in token) for token in spelled]
    special = [*SPECIAL[:3], "", "<|end|>"]
    stored = {"pattern": O200K, "tokens": [list(t) for t in tokens], "special_tokens": special}
    file.write_text(json.dumps(stored, separators=(",", ":")) + "\n")
    encoding = tiktoken.Encoding(
        file.stem,
        pat_str=O200K,
        mergeable_ranks={token: rank for rank, token in enumerate(tokens)},
        special_tokens={s: len(tokens) + i for i, s in enumerate(special) if s},
    )

    def encode(text, parse_special):
        if parse_special:
            return encoding.encode(text, allowed_special="all")
        return encoding.encode_ordinary(text)

    return Style(file.stem, file, encode)


BERT_SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]


def word_pieces():
    """Common characters in both cases, alone and inside a word, and parts of the prose's words."""
    text = "".join(CORPUS + HARD_FOR_BERT)
    text += normalizers.BertNormalizer().normalize_str(text)
    letters = [c for c, count in Counter(text).items() if count > 1 and c.isprintable()]
    found = re.findall(r"\w+", PROSE + PROSE.lower())
    starts = [*letters, *found[::2], *(word[:4] for word in found)]
    endings = [*letters, *(word[-3:] for word in found)]
    pieces = {*starts, *(f"##{ending}" for ending in endings)} - {" ", "## "}
    tokens = [*BERT_SPECIAL, *sorted(pieces)]
    tokenizer = Tokenizer(models.WordPiece({token: i for i, token in enumerate(tokens)}))
    tokenizer.add_special_tokens(BERT_SPECIAL)
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.TemplateProcessing(
        "[CLS] $A [SEP]", "[CLS] $A [SEP] $B:1 [SEP]:1", [("[CLS]", 2), ("[SEP]", 3)]
    )
    return json.loads(tokenizer.to_str())


CASED = {"normalizer": {"lowercase": False}}
BERT_VARIANTS = {
    "bert": {},
    "bert-processing": {
        "model": {"max_input_chars_per_word": 6},
        "normalizer": {"strip_accents": False},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 2], "sep": ["[SEP]", 3]}
        | dict.fromkeys(["single", "pair", "special_tokens"]),
    },
    "bert-uncleaned": {"normalizer": {"clean_text": False, "handle_chinese_chars": False}},
}


def bert_lines(folder, document) -> Style:
    """A folder as published before tokenizer.json."""
    folder.mkdir(exist_ok=True)
    (folder / "vocab.txt").write_text("".join(f"{t}\n" for t in typed_tokens(document)[0]))
    settings = {"do_lower_case": document["normalizer"]["lowercase"]}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings) + "\n")
    return Style(folder.name, folder, hugging_face_encoder(document))


def bert_gguf(file, document) -> Style:
    tokens, types = typed_tokens(document)
    stored = [
        token if kind == gguf.TokenType.CONTROL else (MARK + token).removeprefix(MARK + "##")
        for token, kind in zip(tokens, types, strict=True)
    ]
    write_gguf(file, tokenizer_model="bert", token_list=stored, token_types=types)
    return Style(f"gguf-{file.stem}", file, hugging_face_encoder(document))


def small_styles(folder: Path) -> Iterator[Style]:
    document = train_byte_level()
    yield from json_styles(folder / "byte-level.json", document, FAMILIES | BYTE_LEVEL_VARIANTS)
    for family, patch in FAMILIES.items():
        yield byte_level_gguf(folder / f"{family}.gguf", patched(document, patch), family)
    yield ranked(folder / "tiktoken.ranks", document)
    marked = train_space_marked()
    yield from json_styles(folder / "space-marked.json", marked, SPACE_MARKED_VARIANTS)
    gemma = patched(marked, SPACE_MARKED_VARIANTS["gemma"])
    yield gemma4_gguf(folder / "gemma4.gguf", gemma, "<s>", "</s>")
    with_bytes = train_sentencepiece(700, byte_fallback=True, split_digits=True)
    yield sentencepiece_gguf(folder / "sentencepiece.gguf", with_bytes)
    bare = train_sentencepiece(450, add_dummy_prefix=False, split_by_whitespace=False)
    yield sentencepiece_gguf(folder / "sentencepiece-bare.gguf", bare)
    bert = word_pieces()
    yield from json_styles(folder / "word-piece.json", bert, BERT_VARIANTS)
    yield bert_lines(folder / "bert-cased-lines", patched(bert, CASED))
    yield bert_gguf(folder / "bert-cased.gguf", patched(bert, CASED))
