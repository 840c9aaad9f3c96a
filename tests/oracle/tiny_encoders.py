"""Makes tests/fixtures/encoders: tiny embedding models and a reranker, saved and run by
sentence-transformers, and copies in GGUF. Run tiny_gemma4.py first, for the media files.

A folder named BASE+CHANGE holds only the files that differ from BASE's.
"""

import filecmp
import random
import shutil
import string
import tempfile
from pathlib import Path

import gguf
import numpy as np
import torch
import transformers
from encoder_answers import FIXTURES, packed, save, scores_of, text_answers, vectors_of
from model_containers import finish_gguf
from PIL import Image
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer.modules import (
    Dense,
    Normalize,
    Pooling,
    Transformer,
)
from tiny_gemma4 import CONFORMER, FULL, SLIDING, SMALL_TOWER, randomize
from tiny_gemma4_media import (
    FRAMES,
    MEDIA,
    MERGES,
    TOKEN_SETTINGS,
    VOCABULARY,
    make_processor,
    read_clip,
)
from tiny_models import make_config, median_error

RADIUS = 4
PROMPTS = {"query": "task: search result | query: ", "document": "title: none | text: "}
# Heads have their real sizes. Epsilon is large so that scales show through the norms.
GEMMA = {
    "vocab_size": len(VOCABULARY),
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "layer_types": [SLIDING, FULL],
    "head_dim": 256,
    "max_position_embeddings": 256,
    "rms_norm_eps": 0.05,
}
GEMMA1 = GEMMA | {
    "model_type": "gemma3_text",
    "use_bidirectional_attention": True,
    "hidden_size": 48,  # which the heads must divide
    "num_attention_heads": 3,
    "num_key_value_heads": 1,
    "sliding_window": 2 * RADIUS,
}
GEMMA2 = TOKEN_SETTINGS | {
    "model_type": "embedding_gemma2",
    "text_config": GEMMA
    | {
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "sliding_window": RADIUS,
        "hidden_size_per_layer_input": 64,
        "embedding_dim": 64,
        "max_position_embeddings": 512,
    },
    "vision_config": SMALL_TOWER | {"num_hidden_layers": 1, "use_clipped_linears": False},
    "audio_config": CONFORMER | {"hidden_size": 64, "use_clipped_linears": False},
}
IN_ORDER = """\
{%- for message in messages -%}
  {%- for part in message.content -%}
    {{- part.text if part.type == 'text' else '<|' + part.type + '|>' -}}
  {%- endfor -%}
{%- endfor -%}
"""
WORD_PIECES = [
    *("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ":", "|"),
    *string.ascii_lowercase,
    *(f"##{letter}" for letter in string.ascii_lowercase),
]
BERT = {
    "model_type": "bert",
    "vocab_size": len(WORD_PIECES),
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "max_position_embeddings": 192,
    "layer_norm_eps": 0.05,
}


def random_texts():
    """From nothing to three pages. Each favours a few letters, or means would agree."""
    generator = random.Random(0)
    texts = []
    for length in (0, 1, 5, 9, 14, 22, 37, 70, 150):
        letters = generator.sample(string.ascii_lowercase, 6)
        texts.append("".join(generator.choices([*letters, " "], k=length)).strip())
    return texts


TEXTS = random_texts()


def randomize_gemma1(name, tensor):
    """Its scores are scaled, and its files hold each gain less one."""
    if "q_norm" in name or "k_norm" in name:
        return 0.4 + 0.4 * torch.randn(tensor.shape)
    return randomize(name, tensor) - (1 if "norm" in name else 0)


def randomize_gemma2(name, tensor):
    """The layers' inputs are quiet, so that their scale shows through their norm."""
    return randomize(name, tensor) * (0.25 if "per_layer_model_projection" in name else 1)


def randomize_bert(name, tensor):
    noise = torch.randn(tensor.shape)
    if "LayerNorm.weight" in name:
        return 1 + 0.3 * noise
    if name.endswith("bias"):
        return 0.2 * noise
    if "embeddings" in name:
        return 0.3 * noise
    return noise * (1.4 if "query" in name or "key" in name else 1) / tensor.shape[1] ** 0.5


def save_random(folder, settings, fill, processor, kind=transformers.AutoModel):
    model = kind.from_config(make_config(settings))
    torch.manual_seed(0)
    for name, tensor in model.state_dict().items():
        tensor.copy_(fill(name, tensor))
    model.bfloat16().save_pretrained(folder)
    processor.save_pretrained(folder)
    return str(folder)


def gemma_tokenizer():
    tokenizer = make_processor("gemma4").tokenizer
    tokenizer.add_bos_token = tokenizer.add_eos_token = True
    return tokenizer


def gemma2_processor():
    return transformers.EmbeddingGemma2Processor(
        feature_extractor=transformers.Gemma4AudioFeatureExtractor(),
        image_processor=transformers.Gemma4ImageProcessor(max_soft_tokens=140),
        video_processor=transformers.EmbeddingGemma2VideoProcessor(max_soft_tokens=70),
        tokenizer=gemma_tokenizer(),
        chat_template=IN_ORDER,
    )


def bert_tokenizer():
    return transformers.BertTokenizer(vocab={piece: i for i, piece in enumerate(WORD_PIECES)})


def dense(inputs, outputs, activation=None, **options):
    layer = Dense(inputs, outputs, activation_function=activation, **options)
    for parameter in layer.parameters():
        parameter.copy_(
            torch.randn(parameter.shape) * (inputs**-0.5 if parameter.ndim == 2 else 0.3)
        )
    return layer


def load(folder, dtype=torch.float32, kind=SentenceTransformer):
    return kind(str(folder), model_kwargs={"dtype": dtype, "attn_implementation": "eager"})


def record(name, folder, task="query"):
    answers = text_answers(load(folder), TEXTS, task)
    rounded = vectors_of(load(folder, torch.bfloat16), TEXTS, task)
    answers["bf16_error"] = median_error(rounded, answers["vectors"])
    save(name, answers)
    print(f"{name}: the library's own bf16 error is {answers['bf16_error'].item():.4f}")


def make_folder(name, source, *modules, task="query", prompts=PROMPTS):
    folder = FIXTURES / name
    model = SentenceTransformer(modules=[Transformer(source), *modules], prompts=prompts)
    model.save(str(folder), create_model_card=False)
    record(name, folder, task)
    base, _, change = name.partition("+")
    for file in list(folder.iterdir()) if change else []:
        original = FIXTURES / base / file.name
        if file.is_file() and filecmp.cmp(file, original, shallow=False):
            file.unlink()


def record_media():
    picture, clip = Image.open(MEDIA / "wide.png"), read_clip()
    video = np.stack([Image.open(MEDIA / name) for name in FRAMES])
    inputs = [
        {"image": picture},
        {"image": Image.open(MEDIA / "tall.png")},
        {"audio": clip},
        {"text": "a mill", "audio": clip, "image": picture},
        {"video": video},
    ]
    exact, rounded = (
        torch.cat([vectors_of(model, [parts]) for parts in inputs])
        for model in (load(FIXTURES / "gemma2", dtype) for dtype in (torch.float32, torch.bfloat16))
    )
    save("gemma2.media", {"vectors": exact, "bf16_error": median_error(rounded, exact)})


def describe(writer, config):
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_pooling_type(gguf.PoolingType.MEAN)


def describe_gemma(writer, config, tokenizer_model, global_head):
    describe(writer, config)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters[FULL]["rope_theta"])
    writer.add_key_length(global_head)
    writer.add_value_length(global_head)
    writer.add_sliding_window(2 * RADIUS)
    writer.add_tokenizer_model(tokenizer_model)
    writer.add_token_list(VOCABULARY)
    types = {"<unk>": gguf.TokenType.UNKNOWN}
    writer.add_token_types(
        [
            types.get(token, gguf.TokenType.CONTROL if "<" in token else gguf.TokenType.NORMAL)
            for token in VOCABULARY
        ]
    )
    writer.add_bos_token_id(VOCABULARY.index("<bos>"))
    writer.add_eos_token_id(VOCABULARY.index("<eos>"))
    writer.add_add_bos_token(True)
    writer.add_add_eos_token(True)
    writer.add_add_space_prefix(False)


def describe_gemma1(writer, config):
    describe_gemma(writer, config, "llama", 256)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_sliding_window_pattern(2)
    writer.add_dense_features_dims("dense_2", 48, 96)
    writer.add_dense_features_dims("dense_3", 96, 48)
    writer.add_token_scores([-float(index) for index in range(len(VOCABULARY))])


def describe_gemma2(writer, config):
    config = config.text_config
    describe_gemma(writer, config, "gemma4", 512)
    writer.add_head_count_kv([2, 1])
    writer.add_sliding_window_pattern([True, False])
    writer.add_key_length_swa(256)
    writer.add_value_length_swa(256)
    writer.add_rope_freq_base_swa(config.rope_parameters[SLIDING]["rope_theta"])
    writer.add_embedding_length_per_layer_input(config.hidden_size_per_layer_input)
    writer.add_embedding_length_out(config.embedding_dim)
    writer.add_causal_attention(False)
    writer.add_token_merges([" ".join(pair) for pair in MERGES])


def describe_bert(writer, config):
    describe(writer, config)
    writer.add_layer_norm_eps(config.layer_norm_eps)
    writer.add_causal_attention(False)
    writer.add_token_type_count(config.type_vocab_size)
    writer.add_tokenizer_model("bert")
    writer.add_token_list(
        [piece if "[" in piece else f"▁{piece}".removeprefix("▁##") for piece in WORD_PIECES]
    )
    writer.add_token_types(
        [gguf.TokenType.CONTROL if "[" in piece else gguf.TokenType.NORMAL for piece in WORD_PIECES]
    )
    writer.add_unk_token_id(WORD_PIECES.index("[UNK]"))
    writer.add_mask_token_id(WORD_PIECES.index("[MASK]"))
    writer.add_bos_token_id(WORD_PIECES.index("[CLS]"))
    writer.add_sep_token_id(WORD_PIECES.index("[SEP]"))


def gguf_tensors(model, architecture):
    """The parameters that a GGUF file holds, by the names that llama.cpp's tables give them."""
    names = gguf.get_tensor_name_map(architecture, 2)
    transformer = model[0].auto_model
    tensors = getattr(transformer, "language_model", transformer).state_dict()
    found = {}
    for name, tensor in tensors.items():
        name = name.replace("ple.", "").replace("ple_block.", "")
        name = name.replace("embedding_projection", "lm_head").replace("scalar", "scalar.weight")
        candidates = (
            names.get_name(root + name, try_suffixes=(".weight", ".bias"))
            for root in ("model.", "")
        )
        if "pooler" not in name:
            found["output.weight" if "lm_head" in name else next(filter(None, candidates))] = tensor
    heads = {f"dense_{i}.weight": m for i, m in enumerate(model) if isinstance(m, Dense)}
    return found | {name: head.linear.weight for name, head in heads.items()}


def make_gguf(base, architecture, named_as, describe_model):
    """Records the answers of the weights as the file holds them."""
    model = load(FIXTURES / base)
    writer = gguf.GGUFWriter(FIXTURES / f"{base}-q8.gguf", architecture)
    describe_model(writer, model[0].auto_model.config)
    for name, tensor in gguf_tensors(model, named_as).items():
        is_matrix = tensor.ndim == 2 and not name.startswith(("position_embd", "token_types"))
        packed_type = "Q8_0" if tensor.shape[-1] % 32 == 0 else "BF16"
        kind = gguf.GGMLQuantizationType[packed_type if is_matrix else "F32"]
        offset = 1 if architecture == "gemma-embedding" and "norm" in name else 0
        data = gguf.quantize(tensor.numpy() + offset, kind)
        writer.add_tensor(name, data.copy(), raw_dtype=kind)
        tensor.copy_(torch.from_numpy(gguf.dequantize(data, kind)) - offset)
    finish_gguf(writer)
    model.prompts = PROMPTS if "gemma" in base else {"query": ""}
    save(f"{base}-q8", text_answers(model, TEXTS, "query"))


def make_gemma1(scratch):
    source = save_random(scratch / "gemma1", GEMMA1, randomize_gemma1, gemma_tokenizer())
    heads = [dense(48, 96, bias=False), dense(96, 48, bias=False)]
    make_folder("gemma1", source, Pooling(48), *heads, Normalize())
    names = gguf.MODEL_ARCH.GEMMA_EMBEDDING
    make_gguf("gemma1", "gemma-embedding", names, describe_gemma1)


def make_gemma2(scratch):
    source = save_random(scratch / "gemma2", GEMMA2, randomize_gemma2, gemma2_processor())
    make_folder("gemma2", source, Pooling(64), Normalize(), task="document")
    make_folder("gemma2+max", source, Pooling(64, "max"))
    record_media()
    make_gguf("gemma2", "gemma-embedding2", gguf.MODEL_ARCH.GEMMA4, describe_gemma2)


def make_bert(scratch):
    source = save_random(scratch / "bert", BERT, randomize_bert, bert_tokenizer())
    make_folder("bert", source, Pooling(64), Normalize(), prompts=None)
    make_folder("bert+poolings", source, Pooling(64, Pooling.POOLING_MODES, include_prompt=False))
    heads = [
        dense(64, 32, torch.nn.Tanh()),
        dense(32, 32, torch.nn.GELU(), use_residual=True),
        dense(32, 64, torch.nn.ReLU(), use_residual=True, bias=False),
        dense(64, 32, torch.nn.SiLU()),
        dense(32, 32, torch.nn.Sigmoid(), use_residual=True),
    ]
    make_folder("bert+dense", source, Pooling(64, "cls"), *heads, prompts=None)
    make_gguf("bert", "bert", gguf.MODEL_ARCH.BERT, describe_bert)


def make_reranker(scratch):
    kind = transformers.AutoModelForSequenceClassification
    settings = BERT | {"num_labels": 1}
    source = save_random(scratch / "reranker", settings, randomize_bert, bert_tokenizer(), kind)
    CrossEncoder(source).save(str(FIXTURES / "reranker"), create_model_card=False)
    texts = [TEXTS[4], *TEXTS[1:], TEXTS[-1] + " " + TEXTS[-2]]  # the last pair is cut
    scores = scores_of(load(FIXTURES / "reranker", kind=CrossEncoder), texts)
    save("reranker", {"texts": packed(texts), "scores": scores})


def main():
    torch.set_grad_enabled(False)
    for path in FIXTURES.glob("*"):
        if not path.name.startswith("trained-"):
            (shutil.rmtree if path.is_dir() else Path.unlink)(path)
    with tempfile.TemporaryDirectory() as scratch:
        for make in (make_gemma1, make_gemma2, make_bert, make_reranker):
            make(Path(scratch))


if __name__ == "__main__":
    main()
