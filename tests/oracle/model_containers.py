"""Writes one model's Hugging Face tensors into the other containers, for tiny_models.py."""

import json
import math
import struct
import uuid

import gguf
import numpy as np
import torch
from safetensors.torch import save_file

GGUF_ARCHITECTURES = {
    "llama": gguf.MODEL_ARCH.LLAMA,
    "qwen3": gguf.MODEL_ARCH.QWEN3,
    "gpt_oss": gguf.MODEL_ARCH.GPT_OSS,
}
METAL_SPECIAL_TOKENS = 16
METAL_NAMED_SLOTS = {  # as OpenAI's converter leaves them, with the message slot empty
    4: "f799ff69-1992-43c4-a3d8-d831f475dc75",
    7: "fd3dda11-c8ab-4033-876e-d93deb172c93",
    8: "55a77c2f-8a01-4c54-8ac2-313bfc7e208d",
    9: "fcac2f6d-4705-4f6b-b228-642accac7238",
    14: "1220f796-e388-4de5-b487-fe2eb5fe03c0",
}


def pair_halves(tensor, head):
    """Moves rows i and i + head/2 of each head to rows 2i and 2i + 1."""
    within = torch.arange(head).view(2, -1).T.flatten()
    return tensor.unflatten(0, (-1, head))[:, within].flatten(0, 1)


def add_gguf_settings(writer, config):
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(config.head_dim)
    writer.add_value_length(config.head_dim)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    rope = config.rope_parameters
    writer.add_rope_freq_base(rope["rope_theta"])
    if rope["rope_type"] == "yarn":
        writer.add_rope_scaling_type(gguf.RopeScalingType.YARN)
        writer.add_rope_scaling_factor(rope["factor"])
        writer.add_rope_scaling_orig_ctx_len(rope["original_max_position_embeddings"])
    if config.model_type == "gpt_oss":
        writer.add_expert_count(config.num_local_experts)
        writer.add_expert_used_count(config.num_experts_per_tok)
        writer.add_expert_feed_forward_length(config.intermediate_size)
        writer.add_sliding_window(config.sliding_window)


def add_gguf_experts(writer, tensors, layer):
    module = f"model.layers.{layer}.mlp.experts."
    even, odd, every = slice(0, None, 2), slice(1, None, 2), slice(None)
    for name, source, rows in (
        ("gate", "gate_up_proj", even),
        ("up", "gate_up_proj", odd),
        ("down", "down_proj", every),
    ):
        blocks, scales, bias = (
            tensors[f"{module}{source}_{part}"][:, rows] for part in ("blocks", "scales", "bias")
        )
        codes = torch.stack([blocks & 15, blocks >> 4], -1).flatten(-2)
        packed = torch.cat([scales[..., None], codes[..., :16] | codes[..., 16:] << 4], -1)
        stem = f"blk.{layer}.ffn_{name}_exps"
        writer.add_tensor(
            f"{stem}.weight", packed.flatten(-2).numpy(), raw_dtype=gguf.GGMLQuantizationType.MXFP4
        )
        writer.add_tensor(f"{stem}.bias", bias.float().contiguous().numpy())


def gguf_name(name, config):
    names = gguf.get_tensor_name_map(GGUF_ARCHITECTURES[config.model_type], 2)
    name = name.replace(".sinks", ".sinks.weight")
    return names.get_name(name, try_suffixes=(".weight", ".bias"))


def write_gguf(path, config, tensors, frequency_divisors=None, split_tensors=0):
    """Matrices stay BF16, and vectors and routers become F32, as in llama.cpp's converter."""
    architecture = gguf.MODEL_ARCH_NAMES[GGUF_ARCHITECTURES[config.model_type]]
    writer = gguf.GGUFWriter(path, architecture, split_max_tensors=split_tensors)
    add_gguf_settings(writer, config)
    if frequency_divisors is not None:
        writer.add_tensor("rope_freqs.weight", frequency_divisors.numpy())
    for name, tensor in tensors.items():
        if ".experts." in name:
            continue
        if config.model_type == "llama" and (".q_proj." in name or ".k_proj." in name):
            tensor = pair_halves(tensor, config.head_dim)
        is_matrix = tensor.ndim == 2 and ".router." not in name
        kind = gguf.GGMLQuantizationType["BF16" if is_matrix else "F32"]
        data = gguf.quantize(tensor.float().numpy(), kind)
        writer.add_tensor(gguf_name(name, config), data, raw_dtype=kind)
    if config.model_type == "gpt_oss":
        for layer in range(config.num_hidden_layers):
            add_gguf_experts(writer, tensors, layer)
    finish_gguf(writer)


def finish_gguf(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def original_block(tensors, layer):
    """One layer under the names of gpt-oss's original/ folder, in the Metal file's order."""

    def get(name):
        return tensors[f"model.layers.{layer}.{name}"]

    def fused(part):
        return torch.cat([get(f"self_attn.{letter}_proj.{part}") for letter in "qkv"])

    block = {
        "attn.norm.scale": get("input_layernorm.weight"),
        "attn.qkv.weight": fused("weight"),
        "attn.qkv.bias": fused("bias"),
        "attn.sinks": get("self_attn.sinks"),
        "attn.out.weight": get("self_attn.o_proj.weight"),
        "attn.out.bias": get("self_attn.o_proj.bias"),
        "mlp.norm.scale": get("post_attention_layernorm.weight"),
        "mlp.gate.weight": get("mlp.router.weight"),
        "mlp.gate.bias": get("mlp.router.bias"),
    }
    for name, source in (("mlp1", "gate_up_proj"), ("mlp2", "down_proj")):
        block[f"mlp.{name}_weight.blocks"] = get(f"mlp.experts.{source}_blocks")
        block[f"mlp.{name}_weight.scales"] = get(f"mlp.experts.{source}_scales")
        block[f"mlp.{name}_bias"] = get(f"mlp.experts.{source}_bias")
    return {f"block.{layer}.{name}": tensor for name, tensor in block.items()}


def original_tensors(config, tensors):
    renamed = {"embedding.weight": tensors["model.embed_tokens.weight"]}
    for layer in range(config.num_hidden_layers):
        renamed |= original_block(tensors, layer)
    return renamed | {
        "norm.scale": tensors["model.norm.weight"],
        "unembedding.weight": tensors["lm_head.weight"],
    }


def write_original(folder, config, tensors):
    rope = config.rope_parameters
    shared = (
        "num_hidden_layers vocab_size hidden_size intermediate_size swiglu_limit head_dim "
        "num_attention_heads num_key_value_heads sliding_window"
    )
    settings = {key: getattr(config, key) for key in shared.split()} | {
        "num_experts": config.num_local_experts,
        "experts_per_token": config.num_experts_per_tok,
        "initial_context_length": rope["original_max_position_embeddings"],
        "rope_theta": rope["rope_theta"],
        "rope_scaling_factor": rope["factor"],
        "rope_ntk_alpha": rope["beta_slow"],
        "rope_ntk_beta": rope["beta_fast"],
    }
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(settings, indent=2) + "\n")
    save_file(original_tensors(config, tensors), folder / "model.safetensors")


def metal_header(config):
    rope = config.rope_parameters
    turns = rope["original_max_position_embeddings"] / (2 * math.pi)
    low, high = (
        config.head_dim / 2 * math.log(turns / rope[beta]) / math.log(rope["rope_theta"])
        for beta in ("beta_fast", "beta_slow")
    )
    fields = struct.pack(
        "<6If4I6f",
        *(config.max_position_embeddings, config.num_hidden_layers, config.num_local_experts),
        *(config.num_experts_per_tok, config.hidden_size, config.intermediate_size),
        *(config.swiglu_limit, config.head_dim, config.num_attention_heads),
        *(config.num_key_value_heads, config.sliding_window, rope["rope_theta"]),
        *(1 / rope["factor"], -low / (high - low), 1 / (high - low)),
        *(1 + 0.1 * math.log(rope["factor"]), config.rms_norm_eps),
    )
    model = uuid.UUID("df52dc86-1789-4ed0-a295-66f10508145b").bytes
    layout = uuid.UUID("229177a8-5775-4268-bfd8-d588b351c56d").bytes
    return b"GPT-OSS v1.0" + bytes(4) + model + fields + layout


def metal_vocabulary(config):
    """Text token i is spelled as the number i."""
    tokens = [b"%d" % index for index in range(config.vocab_size - METAL_SPECIAL_TOKENS)]
    table = b"".join(struct.pack("<H", len(token)) + token for token in tokens)
    pattern = rb"\d+" + b"\0"
    slots = b"".join(
        uuid.UUID(METAL_NAMED_SLOTS[slot]).bytes if slot in METAL_NAMED_SLOTS else bytes(16)
        for slot in range(METAL_SPECIAL_TOKENS)
    )
    counts = struct.pack("<4I", METAL_SPECIAL_TOKENS, len(tokens), len(pattern), len(table))
    tokenizer = uuid.UUID("7401aded-2a95-40cb-b782-9ccebaafe72b").bytes
    return tokenizer + counts + slots + pattern + table


def write_metal(path, config, tensors):
    """OpenAI's converter works only with the full vocabulary, so this follows its layout."""
    data = bytearray(metal_header(config) + metal_vocabulary(config))

    def align(multiple):
        data.extend(bytes(-len(data) % multiple))

    def put(tensor):
        align(16)
        data.extend(np.asarray(tensor.contiguous().view(torch.uint8)).tobytes())

    head = config.head_dim
    widths = [config.num_attention_heads * head] + [config.num_key_value_heads * head] * 2
    tensors = original_tensors(config, tensors)
    align(16384)
    for name, tensor in tensors.items():
        if ".qkv." in name:
            q, k, v = tensor.split(widths)
            put(torch.cat([pair_halves(q, head) / 2, pair_halves(k, head) / 4, v]))
        elif ".mlp.mlp" not in name:
            put(tensor)
    for layer in range(config.num_hidden_layers):
        align(16384)
        for expert in range(config.num_local_experts):
            for name, tensor in tensors.items():
                if name.startswith(f"block.{layer}.mlp.mlp"):
                    put(tensor[expert] + 14 if name.endswith(".scales") else tensor[expert])
    path.parent.mkdir()
    path.write_bytes(data)
