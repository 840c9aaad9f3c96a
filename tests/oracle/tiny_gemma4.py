"""Adds Gemma 4 to tests/fixtures/models: four kinds with their towers, each in three formats.

Needs what tiny_models.py needs, torchvision, Pillow and mlx-vlm, and in LLAMA_CPP the path of a
checkout of llama.cpp.
"""

import copy
import json
import shutil
import tempfile
from pathlib import Path

import torch
from tiny_gemma4_formats import write_gguf, write_mlx
from tiny_gemma4_media import (
    TEXT_TOKENS,
    TOKEN_SETTINGS,
    VOCABULARY,
    make_processor,
    mixed,
    picture,
    record_media,
    run,
    video,
    write_media,
)
from tiny_models import FIXTURES, make_config, record, remove_fixtures, write_json
from transformers import AutoModelForCausalLM

SLIDING, FULL = "sliding_attention", "full_attention"
# A narrow stream pays for heads of the real sizes. Epsilon is large so that scales show through
# the norms that follow them, and the cap is small so that it bites.
COMMON = {
    "vocab_size": len(VOCABULARY),
    "vocab_size_per_layer_input": len(VOCABULARY),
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
    "moe_intermediate_size": None,
    "use_bidirectional_attention": "vision",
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
    "use_bidirectional_attention": None,
}
UNIFIED = COMMON | {"num_key_value_heads": 1, "num_global_key_value_heads": 1}  # 12B
DENSE = COMMON | {  # 31B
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

# A GGUF file cannot state the towers' epsilon, window or cap, so these keep their real values.
SMALL_TOWER = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "patch_size": 16,
    "pooling_kernel_size": 3,
    "position_embedding_size": 128,  # enough for the pictures at the largest budget
    "rope_parameters": {"rope_type": "default", "rope_theta": 100.0},
    "use_clipped_linears": True,
    "standardize": False,
}
LARGE_TOWER = SMALL_TOWER | {
    "intermediate_size": 80,  # like the real 4304, no multiple of 32
    "head_dim": 72,
    "use_clipped_linears": False,
    "standardize": True,
}
LARGE_TOWER_STREAM = 8000  # so that pooled values pass the range of f16
CONFORMER = {  # its size follows from the head's, and leaves room for one layer
    "hidden_size": 128,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "subsampling_conv_channels": [128, 4],
    "output_proj_dims": 64,
}
PATCH_EMBEDDER = {
    "patch_size": 16,
    "pooling_kernel_size": 3,
    "mm_embed_dim": 32,
    "output_proj_dims": 32,
    "mm_posemb_size": 48,
}
MATRIX_GAINS = {"v_proj": 3, "k_proj": 3, "o_proj": 0.6, "router.proj": 6, "input_proj": 2}
AUDIO_GAINS = {"relative_k_proj": 1.5, "ffw_layer_1": 1.5, "linear_start": 1.5}


def randomize(name, tensor):
    noise = torch.randn(tensor.shape)
    if "q_norm" in name or "k_norm" in name:  # scores are not scaled; they spread by about 2
        return (2 / len(tensor) ** 0.5) ** 0.5 * (1 + 0.3 * noise)
    if "layer_scalar" in name:
        return 0.8 + 0.05 * noise
    if "per_expert_scale" in name:
        return (0.6 * noise).exp()
    if "post_" in name and name.endswith(("norm.weight", "attn.weight")):
        return 0.5 + 0.2 * noise  # louder branches magnify rounding
    if name.endswith((".bias", "per_dim_scale")):
        return 0.6 * noise
    if "_embedding_table" in name or "pos_embedding" in name:
        return 0.4 * noise
    if tensor.ndim == 4:
        return noise / tensor[0].numel() ** 0.5
    if tensor.ndim == 1:
        return 1 + 0.4 * noise
    if "embed_tokens" in name:
        return noise * (0.125 if "per_layer" in name else 0.25)
    gains = AUDIO_GAINS if "audio_tower" in name else MATRIX_GAINS
    gain = next((gain for part, gain in gains.items() if part in name), 1)
    return noise * gain / tensor.shape[-1] ** 0.5


def with_tensors(settings, tensors):
    """Gives a loader of the model in a dtype."""

    def load(dtype):
        config = make_config(settings)
        model = AutoModelForCausalLM.from_config(config, dtype=dtype, attn_implementation="eager")
        model.model.load_state_dict(tensors)
        return model.eval()

    return load


def rounded(tensor):
    """To values that bf16 and f16 both hold, so that no converter changes them."""
    tensor = tensor.bfloat16().float()
    return torch.where(tensor.abs() < 2**-14, 0, tensor)


def clip_tails(module, name, side, values):
    """Bounds that cut 3 to 12% from each end. Past the first layer of the vision tower, the
    projections of one input share its bounds, as they do in trained towers."""
    shared = side == "input" and ".layers.1." in name
    low, high = torch.tensor([0.05, 0.08]) if shared else 0.03 + 0.09 * torch.rand(2)
    bounds = rounded(values.flatten().quantile(torch.stack([low, 1 - high])))
    getattr(module, f"{side}_min").copy_(bounds[0])
    getattr(module, f"{side}_max").copy_(bounds[1])
    return values.clamp(*bounds)


def calibrate(model):
    """Fits the clip bounds and the standardization to what flows through the towers."""

    def standardize(_, __, outputs):
        pooled = outputs[0][outputs[1]]
        assert pooled.abs().max() > torch.finfo(torch.float16).max
        tower = model.model.vision_tower
        tower.std_bias.copy_(rounded(pooled.mean(0)))
        tower.std_scale.copy_((tower.std_scale / pooled.std(0)).bfloat16())

    for name, module in model.named_modules():
        if hasattr(module, "input_min"):
            module.linear.register_forward_pre_hook(
                lambda _, inputs, m=module, n=name: clip_tails(m, n, "input", inputs[0])
            )
            module.linear.register_forward_hook(
                lambda _, __, output, m=module, n=name: clip_tails(m, n, "output", output)
            )
        elif hasattr(module, "std_bias"):
            module.pooler.register_forward_hook(standardize)
    processor = make_processor(model.config.model_type)
    run(model, mixed(processor, model.config.audio_config is not None))


def random_tensors(settings):
    model = AutoModelForCausalLM.from_config(make_config(settings), attn_implementation="eager")
    loud = settings["vision_config"].get("standardize")
    torch.manual_seed(0)
    tensors = model.model.state_dict()
    for name, tensor in tensors.items():
        if name.endswith(("_min", "_max")):
            continue
        adds_to_stream = "vision_tower" in name and ("patch_embedder" in name or ".post_" in name)
        scale = LARGE_TOWER_STREAM if loud and adds_to_stream else 1
        tensor.copy_(rounded(scale * randomize(name, tensor)))
    calibrate(model.eval())
    return tensors


def save_pretrained(folder, model):
    model.generation_config.eos_token_id = [VOCABULARY.index(end) for end in ("<eos>", "<turn|>")]
    model.save_pretrained(folder)
    make_processor(model.config.model_type).save_pretrained(folder)


def write_googles_config(folder, settings):
    """transformers saves a `per_layer_config`, which Google's own configs do not have."""
    saved = json.loads((folder / "config.json").read_text())
    write_json(folder / "config.json", saved | {"text_config": settings["text_config"]})


def make_kind(name, model_type, text, vision, audio=None, *, cases=(), towers=(None, "f16")):
    """`towers` gives their bits in MLX, if any, and their type in GGUF."""
    settings = copy.deepcopy(TOKEN_SETTINGS) | {
        "model_type": model_type,
        "text_config": copy.deepcopy(text) | {"model_type": f"{model_type}_text"},
        "vision_config": vision,
        "audio_config": audio,
    }
    unified = model_type == "gemma4_unified"

    def record_answers(fixture, tensors, cases=()):
        load = with_tensors(settings, tensors)
        if not unified:  # whose decoder is the dense one
            record(fixture, load, ids_below=TEXT_TOKENS)
        for case in (mixed, *cases):
            record_media(fixture, load, case)

    tensors = random_tensors(settings)
    save_pretrained(FIXTURES / name, with_tensors(settings, tensors)(torch.bfloat16))
    record_answers(name, tensors, cases)
    with tempfile.TemporaryDirectory() as scratch:
        source = shutil.copytree(FIXTURES / name, Path(scratch) / name)
        write_googles_config(source, settings)
        record_answers(f"{name}-mlx", write_mlx(source, f"{name}-mlx", tensors, towers[0]))
        record_answers(f"{name}-q4", write_gguf(source, name, tensors, towers[1]))
    if not unified:
        write_googles_config(FIXTURES / name, settings)


def main():
    torch.set_grad_enabled(False)
    remove_fixtures("gemma4", "mmproj-gemma4")
    write_media()
    make_kind(
        "gemma4-e",
        "gemma4",
        PER_LAYER,
        SMALL_TOWER,
        CONFORMER,
        cases=[picture, video],
        towers=(4, "q8_0"),
    )
    make_kind("gemma4-unified", "gemma4_unified", UNIFIED, PATCH_EMBEDDER, {}, cases=[picture])
    make_kind("gemma4-experts", "gemma4", EXPERTS, LARGE_TOWER | {"hidden_size": 48}, cases=[video])
    make_kind("gemma4-dense", "gemma4", DENSE, LARGE_TOWER | {"num_hidden_layers": 1})


if __name__ == "__main__":
    main()
