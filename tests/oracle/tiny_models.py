"""Makes tests/fixtures/models: tiny checkpoints, and transformers' logits on their stored weights.

Needs torch, transformers, accelerate, gguf, mlx-lm, and llama.cpp's llama-quantize on the PATH.
The weights are sized so that every feature moves the logits by far more than any bound allows.
"""

import copy
import json
import shutil
import subprocess
import tempfile
from pathlib import Path

import gguf
import mlx.core as mx
import numpy as np
import torch
import transformers
from huggingface_hub import save_torch_state_dict
from mlx.utils import tree_flatten
from mlx_lm import utils as mlx_lm
from model_containers import gguf_name, pair_halves, write_gguf, write_metal, write_original
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM

FIXTURES = Path(__file__).parent.parent / "fixtures" / "models"
TOKENS = 150  # three pages of the cache
SHAPE = {
    "vocab_size": 83,
    "num_hidden_layers": 2,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "bos_token_id": None,
    "eos_token_id": None,
}
# Short original contexts, so that scaling acts within TOKENS positions.
GPT_OSS = SHAPE | {
    "model_type": "gpt_oss",
    "num_local_experts": 6,
    "num_experts_per_tok": 4,  # fixed in OpenAI's Metal converter
    "swiglu_limit": 7.0,
    "sliding_window": 6,
    "rms_norm_eps": 1e-5,
    "max_position_embeddings": 8192,
    "rope_theta": 150000,
    "rope_scaling": {
        "rope_type": "yarn",
        "factor": 32.0,
        "original_max_position_embeddings": 256,
        "beta_fast": 32.0,
        "beta_slow": 1.0,
        "truncate": False,
    },
}
LLAMA = SHAPE | {
    "model_type": "llama",
    "attention_bias": True,
    "rms_norm_eps": 0.25,
    "max_position_embeddings": 512,
    "rope_theta": 500000.0,
    "rope_scaling": {
        "rope_type": "llama3",
        "factor": 8.0,
        "original_max_position_embeddings": 64,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
    },
}
QWEN3 = SHAPE | {
    "model_type": "qwen3",
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 128,
    "tie_word_embeddings": True,
    "rms_norm_eps": 0.25,
    "max_position_embeddings": 512,
    "rope_theta": 1000000.0,
}


def make_config(settings):
    return transformers.AutoConfig.for_model(**copy.deepcopy(settings))


def randomize(name, tensor, key_bias):
    noise = torch.randn(tensor.shape)
    if "q_norm" in name or "k_norm" in name:
        return 1.4 + 0.4 * noise
    if "norm" in name:
        return 1 + 0.3 * noise
    if "sinks" in name:
        return 3 + noise
    if "embed_tokens" in name:
        return noise
    if "k_proj.bias" in name:  # felt only through the rotation
        return noise * key_bias
    if "bias" in name:
        return noise * (2 if "gate_up" in name else 0.4)
    if ".experts." in name:  # [experts, in, out]; gate and up often pass the limit of 7
        return noise * (5 if "gate_up" in name else 0.08) / tensor.shape[1] ** 0.5
    return noise * (2 if "o_proj" in name else 1) / tensor.shape[1] ** 0.5


def random_model(settings, dtype=torch.bfloat16, key_bias=0.4):
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(make_config(settings))
    for name, parameter in model.named_parameters():
        parameter.data = randomize(name, parameter, key_bias).to(dtype)
    return model


def tensors_of(model):
    return {name: parameter.data for name, parameter in model.named_parameters()}


def median_error(rounded, exact):
    return ((rounded - exact).norm(dim=1) / exact.norm(dim=1)).median().reshape(1)


def record(name, load, ids_below=SHAPE["vocab_size"]):
    """`load` gives the model in a dtype; buffers such as RoPE's frequencies stay in f32."""
    ids = torch.randint(ids_below, (TOKENS,), generator=torch.Generator().manual_seed(1))
    with torch.no_grad():
        exact, rounded = (
            load(dtype)(ids[None]).logits[0].float() for dtype in (torch.float32, torch.bfloat16)
        )
    error = median_error(rounded, exact)
    answers = {"ids": ids.int(), "logits": exact, "bf16_error": error}
    save_file(answers, FIXTURES / f"{name}.answers")
    print(f"{name}: transformers' own bf16 error is {error.item():.4f}")


def from_folder(folder, **options):
    return lambda dtype: AutoModelForCausalLM.from_pretrained(
        folder, dtype=dtype, attn_implementation="eager", **options
    )


def from_tensors(settings, tensors):
    def load(dtype):
        config = make_config(settings)
        model = AutoModelForCausalLM.from_config(config, dtype=dtype, attn_implementation="eager")
        for name, parameter in model.named_parameters():
            parameter.data = tensors[name].to(dtype).reshape(parameter.shape)
        return model.eval()

    return load


def save_pretrained(name, model):
    model.save_pretrained(FIXTURES / name)
    (FIXTURES / name / "generation_config.json").unlink()
    record(name, from_folder(FIXTURES / name))


def write_json(path, settings):
    path.write_text(json.dumps(settings, indent=2) + "\n")


def convert_with_mlx(source, name, **quantization):
    """What `mlx_lm.convert` does, without its need for a tokenizer. Gives the converted model."""
    model, config = mlx_lm.load_model(source)
    if quantization:
        model, config = mlx_lm.quantize_model(model, config, **quantization)
    mlx_lm.save_model(FIXTURES / name, model)
    mlx_lm.save_config(config, FIXTURES / name / "config.json")
    return model


def unpack_mlx(model):
    def to_torch(array):
        return torch.from_numpy(np.array(array.astype(mx.float32)))

    tensors = {name: to_torch(array) for name, array in tree_flatten(model.parameters())}
    for path, module in model.named_modules():
        if getattr(module, "mode", None) == "affine":
            planes = (module.scales.astype(mx.float32), module.biases.astype(mx.float32))
            weight = mx.dequantize(module.weight, *planes, module.group_size, module.bits)
            tensors[f"{path}.weight"] = to_torch(weight)
    return tensors


def pack_experts(tensors):
    """Replaces float experts with MXFP4 blocks and scales, named as OpenAI publishes them."""
    for name in [name for name in tensors if name.endswith("_proj")]:
        rows = mx.array(tensors.pop(name).float().transpose(1, 2).contiguous().numpy())
        words, scales = mx.quantize(rows, mode="mxfp4")
        blocks = np.array(words).view(np.uint8).reshape(*scales.shape, 16)
        tensors[f"{name}_blocks"] = torch.from_numpy(blocks)
        tensors[f"{name}_scales"] = torch.from_numpy(np.array(scales))
    return tensors


def make_gpt_oss():
    config = make_config(GPT_OSS)
    tensors = pack_experts(tensors_of(random_model(GPT_OSS)))
    folder = FIXTURES / "gpt-oss"
    folder.mkdir()
    save_torch_state_dict(tensors, folder, max_shard_size=200_000)
    write_json(folder / "config.json", GPT_OSS | {"quantization_config": {"quant_method": "mxfp4"}})
    load = from_folder(folder, quantization_config=transformers.Mxfp4Config(dequantize=True))
    unpacked = tensors_of(load(torch.float32))
    record("gpt-oss", from_tensors(GPT_OSS, unpacked))

    convert_with_mlx(folder, "gpt-oss-mlx")
    mixed = convert_with_mlx(folder, "gpt-oss-mlx-q8", group_size=32, bits=8)
    record("gpt-oss-mlx-q8", from_tensors(GPT_OSS, unpacked | unpack_mlx(mixed)))
    write_original(folder / "original", config, tensors)
    write_metal(folder / "metal" / "model.bin", config, tensors)
    (FIXTURES / "gpt-oss-gguf").mkdir()
    write_gguf(FIXTURES / "gpt-oss-gguf" / "model.gguf", config, tensors, split_tensors=24)


def make_gpt_oss_with_float_experts():
    """Square experts, whose orientation no shape check can tell."""
    smaller = {"num_hidden_layers": 1, "intermediate_size": 64, "num_local_experts": 3}
    heads = {"num_experts_per_tok": 2, "num_attention_heads": 2, "num_key_value_heads": 1}
    save_pretrained("gpt-oss-f16", random_model(GPT_OSS | smaller | heads, torch.float16))


def make_quantized_gguf(name, settings, types):
    """`types` gives llama-quantize a type for each pattern of tensor names."""
    model = random_model(settings)
    config, tensors = model.config, tensors_of(model)
    divisors = None
    if config.rope_parameters["rope_type"] == "llama3":
        exponents = torch.arange(0, config.head_dim, 2) / config.head_dim
        divisors = settings["rope_theta"] ** -exponents / model.model.rotary_emb.inv_freq
    path = FIXTURES / f"{name}.gguf"
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch) / "source.gguf"
        write_gguf(source, config, tensors, divisors)
        options = [word for pair in types.items() for word in ("--tensor-type", "=".join(pair))]
        command = ["llama-quantize", *options, source, path, "Q4_K_M", "1"]
        subprocess.run(command, check=True, capture_output=True)

    stored = {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}
    print(name, "holds", *sorted({tensor.tensor_type.name for tensor in stored.values()}))
    for key in tensors:
        tensor = stored[gguf_name(key, config)]
        values = torch.tensor(gguf.dequantize(tensor.data, tensor.tensor_type))
        if config.model_type == "llama" and (".q_proj." in key or ".k_proj." in key):
            values = values[pair_halves(torch.arange(len(values)), config.head_dim).argsort()]
        tensors[key] = values
    record(name, from_tensors(settings, tensors))


def make_qwen3_mlx():
    """Every width, every group size, and one module left in floats."""
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    settings = QWEN3 | heads | {"intermediate_size": 128}
    overrides = {
        "q_proj": {"bits": 3, "group_size": 32},
        "k_proj": {"bits": 5, "group_size": 64},
        "o_proj": {"bits": 2, "group_size": 128},
        "down_proj": {"bits": 6, "group_size": 128},
        "embed_tokens": {"bits": 8, "group_size": 32},
        "up_proj": False,
    }
    with tempfile.TemporaryDirectory() as scratch:
        random_model(settings).save_pretrained(scratch)
        write_json(Path(scratch) / "config.json", settings)
        model = convert_with_mlx(
            Path(scratch),
            "qwen3-mlx",
            group_size=64,
            bits=4,
            quant_predicate=lambda path, _: overrides.get(path.split(".")[-1], True),
        )
        record("qwen3-mlx", from_tensors(settings, unpack_mlx(model)))


def remove_fixtures(*families):
    FIXTURES.mkdir(parents=True, exist_ok=True)
    for path in list(FIXTURES.iterdir()):
        if path.name.startswith(families):
            (shutil.rmtree if path.is_dir() else Path.unlink)(path)


def main():
    remove_fixtures("gpt-oss", "llama", "qwen3")
    make_gpt_oss()
    make_gpt_oss_with_float_experts()
    save_pretrained("llama", random_model(LLAMA | {"mlp_bias": True}, key_bias=1.2))
    save_pretrained("qwen3", random_model(QWEN3))
    make_quantized_gguf(
        "llama-k-quants",
        LLAMA | {"hidden_size": 256, "intermediate_size": 256},
        {"attn_k": "q5_k", "ffn_gate": "q2_k", "ffn_up": "q3_k", "attn_output": "iq4_xs"},
    )
    make_quantized_gguf(
        "qwen3-small-blocks",
        QWEN3,
        {"attn_q": "q4_0", "attn_k": "q4_1", "attn_v": "q5_1", "attn_output": "iq4_nl"},
    )
    make_qwen3_mlx()


if __name__ == "__main__":
    main()
