"""Adds Gemma 4's decoders to tests/fixtures/models: three kinds, each in three formats.

Needs what tiny_models.py needs.
"""

import copy
import subprocess
import tempfile
from pathlib import Path

import gguf
import torch
from model_containers import finish_gguf
from tiny_models import (
    FIXTURES,
    SHAPE,
    convert_with_mlx,
    make_config,
    record,
    remove_fixtures,
    save_pretrained,
    unpack_mlx,
    write_json,
)
from transformers import AutoModelForCausalLM

SLIDING, FULL = "sliding_attention", "full_attention"
# A narrow stream pays for heads of the real sizes. Epsilon is large so that scales show through
# the norms that follow them, and the cap is small so that it bites.
COMMON = {
    "vocab_size": SHAPE["vocab_size"],
    "vocab_size_per_layer_input": SHAPE["vocab_size"],
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_attention_heads": 2,
    "head_dim": 256,
    "global_head_dim": 512,
    "num_hidden_layers": 2,
    "layer_types": [SLIDING, FULL],
    "sliding_window": 6,
    "max_position_embeddings": 512,
    "rms_norm_eps": 0.05,
    "final_logit_softcapping": 4.0,
    "hidden_size_per_layer_input": 0,
    "num_kv_shared_layers": 0,
    "use_double_wide_mlp": False,
    "attention_k_eq_v": True,
    "enable_moe_block": False,
    "rope_parameters": {
        SLIDING: {"rope_type": "default", "rope_theta": 1e4},
        FULL: {"rope_type": "proportional", "rope_theta": 1e6, "partial_rotary_factor": 0.25},
    },
}
PER_LAYER = COMMON | {  # E2B and E4B
    "num_hidden_layers": 5,
    "layer_types": [SLIDING, SLIDING, FULL, SLIDING, FULL],
    "num_kv_shared_layers": 2,
    "use_double_wide_mlp": True,
    "hidden_size_per_layer_input": 64,
    "attention_k_eq_v": False,
    "num_key_value_heads": 1,
    "num_global_key_value_heads": None,
}
DENSE = COMMON | {  # 12B and 31B
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "num_global_key_value_heads": 1,
}
EXPERTS = COMMON | {  # 26B-A4B
    "num_key_value_heads": 2,
    "num_global_key_value_heads": 2,
    "enable_moe_block": True,
    "num_experts": 6,
    "top_k_experts": 3,
    "moe_intermediate_size": 32,
}
MATRIX_GAINS = {"v_proj": 3, "k_proj": 3, "o_proj": 0.6, "router.proj": 6}


def randomize(name, tensor):
    noise = torch.randn(tensor.shape)
    if "q_norm" in name or "k_norm" in name:  # scores are not scaled; they spread by about 2
        return (2 / len(tensor) ** 0.5) ** 0.5 * (1 + 0.3 * noise)
    if "layer_scalar" in name:
        return 0.8 + 0.05 * noise
    if "per_expert_scale" in name:
        return (0.6 * noise).exp()
    if ".post_" in name and name.endswith("norm.weight"):  # louder branches magnify rounding
        return 0.5 + 0.2 * noise
    if tensor.ndim == 1:
        return 1 + 0.4 * noise
    if "embed_tokens" in name:
        return noise * (0.125 if "per_layer" in name else 0.25)
    gain = next((gain for part, gain in MATRIX_GAINS.items() if part in name), 1)
    return noise * gain / tensor.shape[-1] ** 0.5


def with_tensors(settings, tensors):
    """Gives a loader of the whole model, from the tensors of its decoder."""

    def load(dtype):
        config = make_config(settings)
        model = AutoModelForCausalLM.from_config(config, dtype=dtype, attn_implementation="eager")
        model.model.language_model.load_state_dict(tensors)
        return model.eval()

    return load


def random_tensors(settings):
    torch.manual_seed(0)
    decoder = AutoModelForCausalLM.from_config(make_config(settings)).model.language_model
    return {name: randomize(name, tensor) for name, tensor in decoder.state_dict().items()}


def mlx_predicate(path, _):
    """As in mlx-community's files, routers keep more bits."""
    return {"group_size": 32, "bits": 8} if path.endswith("router.proj") else True


def make_mlx(name, settings, tensors):
    with tempfile.TemporaryDirectory() as scratch:
        with_tensors(settings, tensors)(torch.bfloat16).save_pretrained(scratch)
        # mlx-lm reads the vocabulary's size from the top level alone.
        write_json(Path(scratch) / "config.json", settings | {"vocab_size": SHAPE["vocab_size"]})
        model = convert_with_mlx(
            Path(scratch), name, group_size=32, bits=4, quant_predicate=mlx_predicate
        )
        stored = unpack_mlx(model.language_model.model)

    def unpacked(key):
        layer, _, fused = key.partition(".experts.")
        if not fused:
            return stored[key]
        parts = fused.removesuffix("_proj").split("_")
        return torch.cat([stored[f"{layer}.experts.switch_glu.{p}_proj.weight"] for p in parts], 1)

    record(name, with_tensors(settings, {key: unpacked(key) for key in tensors}))


def add_gguf_settings(writer, text):
    sliding = [kind == SLIDING for kind in text["layer_types"]]
    layers, width = len(sliding), text["intermediate_size"]
    shared = text["num_kv_shared_layers"]
    kv_heads, global_kv_heads = text["num_key_value_heads"], text["num_global_key_value_heads"]
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(text["vocab_size"])
    writer.add_block_count(layers)
    writer.add_context_length(text["max_position_embeddings"])
    writer.add_embedding_length(text["hidden_size"])
    writer.add_embedding_length_per_layer_input(text["hidden_size_per_layer_input"])
    writer.add_feed_forward_length(
        [width] * (layers - shared) + [2 * width] * shared if text["use_double_wide_mlp"] else width
    )
    writer.add_head_count(text["num_attention_heads"])
    writer.add_head_count_kv(
        [kv_heads if local else global_kv_heads for local in sliding]
        if global_kv_heads
        else kv_heads
    )
    for add in (writer.add_key_length, writer.add_value_length, writer.add_rope_dimension_count):
        add(text["global_head_dim"])
    writer.add_key_length_swa(text["head_dim"])
    writer.add_value_length_swa(text["head_dim"])
    writer.add_rope_dimension_count_swa(text["head_dim"])
    writer.add_rope_freq_base(text["rope_parameters"][FULL]["rope_theta"])
    writer.add_rope_freq_base_swa(text["rope_parameters"][SLIDING]["rope_theta"])
    writer.add_sliding_window(text["sliding_window"])
    writer.add_sliding_window_pattern(sliding)
    writer.add_shared_kv_layers(shared)
    writer.add_layer_norm_rms_eps(text["rms_norm_eps"])
    writer.add_final_logit_softcapping(text["final_logit_softcapping"])
    if text["enable_moe_block"]:
        writer.add_expert_count(text["num_experts"])
        writer.add_expert_used_count(text["top_k_experts"])
        writer.add_expert_feed_forward_length(text["moe_intermediate_size"])


def gguf_name(key, text):
    for ending, owner in ((".router.scale", "gate_inp"), (".per_expert_scale", "down_exps")):
        if key.endswith(ending):
            return f"blk.{key.split('.')[1]}.ffn_{owner}.scale"
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.GEMMA4, text["num_hidden_layers"])
    return names.get_name("model." + key.removesuffix(".weight")) + ".weight"


def write_gguf(path, text, tensors):
    writer = gguf.GGUFWriter(path, "gemma4")
    add_gguf_settings(writer, text)
    pairs = text["global_head_dim"] // 2
    turning = torch.arange(pairs) < pairs * text["rope_parameters"][FULL]["partial_rotary_factor"]
    writer.add_tensor("rope_freqs.weight", torch.where(turning, 1.0, 1e30).numpy())
    for key, tensor in tensors.items():
        kind = gguf.GGMLQuantizationType["F32" if tensor.ndim == 1 or "router" in key else "BF16"]
        writer.add_tensor(gguf_name(key, text), gguf.quantize(tensor.numpy(), kind), raw_dtype=kind)
    finish_gguf(writer)


def make_gguf(name, settings, tensors):
    text, path = settings["text_config"], FIXTURES / f"{name}.gguf"
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch) / "source.gguf"
        write_gguf(source, text, tensors)
        subprocess.run(
            ["llama-quantize", source, path, "Q4_0", "1"], check=True, capture_output=True
        )
    stored = {
        tensor.name: torch.tensor(gguf.dequantize(tensor.data, tensor.tensor_type))
        for tensor in gguf.GGUFReader(path).tensors
    }
    record(name, with_tensors(settings, {key: stored[gguf_name(key, text)] for key in tensors}))


def make_kind(name, model_type, text, keep_saved_config=False):
    """transformers saves a `per_layer_config`, which Google's own configs do not have."""
    text = copy.deepcopy(text) | {"model_type": f"{model_type}_text"}
    settings = {"model_type": model_type, "text_config": text}
    tensors = {key: value.bfloat16().float() for key, value in random_tensors(settings).items()}
    save_pretrained(name, with_tensors(settings, tensors)(torch.bfloat16))
    if not keep_saved_config:
        write_json(FIXTURES / name / "config.json", settings)
    make_mlx(f"{name}-mlx", settings, tensors)
    make_gguf(f"{name}-q4", settings, tensors)


def main():
    remove_fixtures("gemma4")
    make_kind("gemma4-e", "gemma4", PER_LAYER)
    make_kind("gemma4-dense", "gemma4_unified", DENSE, keep_saved_config=True)
    make_kind("gemma4-experts", "gemma4", EXPERTS)


if __name__ == "__main__":
    main()
