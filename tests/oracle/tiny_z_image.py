"""Makes tests/fixtures/pictures: a tiny Z-Image pipeline, a LoRA, and diffusers' answers in f32.

Needs torch, transformers, diffusers and peft. z-image.answers is a safetensors file with:

  noise, padded.noise          starting latents, [16, H/8, W/8]
  source, mask                 u8 [H, W, 3] and [H, W]; where the mask is 255 is repainted
  CASE.picture, CASE.latent    for each of `cases`: u8 [H, W, 3], and the latent that it decodes
  CASE.bf16_psnr               of diffusers' own picture in bf16
  ids, negative.ids, features  the framed prompts, and the text encoder's rows for the first
  evaluation                   the transformer's output for `noise` at SIGMA, before it is negated
  padded.evaluation            the same for `padded.noise`
  two_heads.evaluation         the same for `noise`, from the result of `with_two_heads`
  decoded, tiled               `padded.latent` through the VAE: f32 [3, H, W] before clamping, and
                               u8 [H, W, 3] from diffusers' tiles of 8 latent pixels
  encoded                      `source` as a latent: the posterior's mean, shifted and scaled
  merged.NAME                  a tensor's last rows after peft has fused the LoRA into it

z-image.names pairs the folder's tensor names with those of single files, where they differ.
"""

import copy
import re
import shutil
from pathlib import Path
from unittest import mock

import diffusers
import numpy as np
import peft
import tokenizers
import torch
import transformers
from diffusers.loaders import single_file_utils
from diffusers.pipelines.z_image import pipeline_z_image_img2img, pipeline_z_image_inpaint
from PIL import Image
from safetensors.torch import save_file

FIXTURES = Path(__file__).parent.parent / "fixtures" / "pictures"
FOLDER = FIXTURES / "z-image"
LORA = FIXTURES / "z-image.lora.safetensors"

# The two are padded to 96 and 32 tokens, so their pictures' patches have different positions.
PROMPT = "a water mill at dawn, with mist on the river and a heron in the reeds"
NEGATIVE = "blurred"
WIDTH, HEIGHT = 128, 64  # 32 patches, which need no padding
PADDED_WIDTH, PADDED_HEIGHT = 80, 112  # 35 patches
STEPS = 4
SIGMA = 0.75
LORA_STRENGTH = 0.75
LORA_SETTINGS = {"r": 4, "lora_alpha": 6}
LORA_TARGETS = [
    *(f"layers.0.attention.{name}" for name in ("to_q", "to_k", "to_v", "to_out.0")),
    *(f"layers.1.feed_forward.{name}" for name in ("w1", "w2", "w3")),
    "noise_refiner.0.adaLN_modulation.0",
    "context_refiner.0.attention.to_k",
    "cap_embedder.1",
    "all_x_embedder.2-1",
    "all_final_layer.2-1.linear",
]
MERGED_ROWS = 3
TEMPLATE = (
    "{% for message in messages %}"
    "<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n"
    "{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n"
    "{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}"
    "{% endif %}"
)
SINGLE_FILE_NAMES = {
    r"^all_(\w+)\.2-1": r"\1",
    r"attention\.to_[qkv]": "attention.qkv",
    r"attention\.to_out\.0": "attention.out",
    r"attention\.norm_([qk])": r"attention.\1_norm",
    r"up_blocks\.(\d)": lambda match: f"up.{3 - int(match[1])}",
    r"down_blocks": "down",
    r"mid_block\.resnets\.(\d)": lambda match: f"mid.block_{int(match[1]) + 1}",
    r"mid_block\.attentions\.0\.(group_|to_)": "mid.attn_1.",
    r"attn_1\.out\.0": "attn_1.proj_out",
    r"resnets": "block",
    r"samplers\.0": "sample",
    r"conv_shortcut": "nin_shortcut",
    r"conv_norm_out": "norm_out",
}


def make_tokenizer():
    merges = [("e", "r"), ("t", "h"), ("th", "e"), ("Ġ", "the"), ("Ġ", "a"), ("s", "t"), ("a", "n")]
    tokens = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet()) + list(map("".join, merges))
    tokenizer = transformers.Qwen2Tokenizer(
        vocab={token: index for index, token in enumerate(tokens)}, merges=merges
    )
    tokenizer.add_special_tokens({"additional_special_tokens": ["<|im_start|>", "<|im_end|>"]})
    tokenizer.chat_template = TEMPLATE
    return tokenizer


def random_like(name, tensor):
    noise = torch.randn(tensor.shape)
    if "pad_token" in name or "embed_tokens" in name:
        return noise
    if name.endswith("bias"):
        return 0.2 * noise
    if tensor.dim() == 1:
        sharp = any(word in name for word in ("norm_q", "norm_k", "q_norm", "k_norm"))
        return (1.3 if sharp else 1) + 0.25 * noise
    # The last convolution keeps most pixels within the range that is not clamped.
    return noise * (0.6 if name == "decoder.conv_out.weight" else 1) / tensor[0].numel() ** 0.5


def randomized(model):
    for name, parameter in model.named_parameters():
        parameter.data = random_like(name, parameter).bfloat16()
    return model


def make_pipeline():
    tokenizer = make_tokenizer()
    text = transformers.Qwen3Config(
        vocab_size=len(tokenizer),
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=3,
        num_attention_heads=2,
        num_key_value_heads=1,
        head_dim=128,
        max_position_embeddings=2048,
        rope_theta=1000000.0,
        tie_word_embeddings=True,
    )
    transformer = diffusers.ZImageTransformer2DModel(
        dim=128,
        n_layers=2,
        n_refiner_layers=1,
        n_heads=1,
        n_kv_heads=1,
        cap_feat_dim=text.hidden_size,
        axes_lens=[1536, 512, 512],
    )
    vae = diffusers.AutoencoderKL(
        down_block_types=["DownEncoderBlock2D"] * 4,
        up_block_types=["UpDecoderBlock2D"] * 4,
        block_out_channels=[8, 16, 32, 32],
        latent_channels=16,
        norm_num_groups=2,
        sample_size=64,
        scaling_factor=0.3611,
        shift_factor=0.1159,
        use_quant_conv=False,
        use_post_quant_conv=False,
    )
    return diffusers.ZImagePipeline(
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler(shift=3.0),
        vae=randomized(vae),
        text_encoder=randomized(transformers.Qwen3Model(text)),
        tokenizer=tokenizer,
        transformer=randomized(transformer),
    )


def save_lora(transformer):
    """Its alpha is in the file's metadata, where diffusers keeps it."""
    config = peft.LoraConfig(target_modules=LORA_TARGETS, **LORA_SETTINGS)
    transformer.add_adapter(config)
    tensors = {
        name: (0.5 * random_like(name, tensor)).bfloat16()
        for name, tensor in peft.get_peft_model_state_dict(transformer).items()
    }
    diffusers.ZImagePipeline.save_lora_weights(
        LORA.parent,
        tensors,
        weight_name=LORA.name,
        transformer_lora_adapter_metadata=LORA_SETTINGS | {"target_modules": LORA_TARGETS},
    )


def load(dtype, lora=False):
    pipeline = diffusers.ZImagePipeline.from_pretrained(FOLDER, dtype=dtype)
    if lora:
        pipeline.load_lora_weights(LORA.parent, weight_name=LORA.name, adapter_name="tiny")
        pipeline.set_adapters("tiny", LORA_STRENGTH)
    return pipeline


def make_inputs():
    y, x = torch.meshgrid(torch.arange(HEIGHT), torch.arange(WIDTH), indexing="ij")
    waves = torch.stack([torch.sin(x / 9), torch.cos(y / 5), torch.sin((x + 2 * y) / 13)], dim=-1)
    return {
        "noise": torch.randn(16, HEIGHT // 8, WIDTH // 8),
        "padded.noise": torch.randn(16, PADDED_HEIGHT // 8, PADDED_WIDTH // 8),
        "source": (128 + 100 * waves + 8 * torch.randn(waves.shape)).clamp(0, 255).byte(),
        "mask": 255 * ((x - 75) ** 2 + 2 * (y - 27) ** 2 < 1300).byte(),
    }


def cases(inputs):
    guided = {"guidance_scale": 4.0, "negative_prompt": NEGATIVE}
    redrawn = {"image": Image.fromarray(inputs["source"].numpy()), "strength": 0.45}
    return {
        "plain": {},
        "padded": {"width": PADDED_WIDTH, "height": PADDED_HEIGHT},
        "guided": guided,
        "normalized": guided | {"cfg_normalization": 1.0},
        "truncated": guided | {"cfg_truncation": 0.2},  # the first two steps are guided
        "image_to_image": redrawn,
        "inpainted": redrawn | {"mask_image": Image.fromarray(inputs["mask"].numpy())},
        "lora": {},  # at LORA_STRENGTH
    }


def to_bytes(decoded):
    return (255 * (decoded[0].float() / 2 + 0.5).clamp(0, 1)).round().byte().permute(1, 2, 0)


def decode(vae, latent):
    unscaled = latent[None].to(vae.dtype) / vae.config.scaling_factor + vae.config.shift_factor
    return vae.decode(unscaled).sample


def draw(pipeline, noise, settings):
    """The picture and its latent. A source's latent is the mean of its posterior."""
    settings = {"width": WIDTH, "height": HEIGHT, "guidance_scale": 0.0} | settings
    module = pipeline_z_image_img2img
    if "mask_image" in settings:
        module = pipeline_z_image_inpaint
        pipeline = diffusers.ZImageInpaintPipeline(**pipeline.components)
    elif "image" in settings:
        pipeline = diffusers.ZImageImg2ImgPipeline(**pipeline.components)
    else:
        settings["latents"] = noise[None]
    latents = []
    pipeline.set_progress_bar_config(disable=True)
    with mock.patch.multiple(
        module,
        randn_tensor=lambda shape, dtype, **_: noise.reshape(shape).to(dtype),
        retrieve_latents=lambda encoded, **_: encoded.latent_dist.mode(),
    ):
        result = pipeline(
            PROMPT,
            num_inference_steps=STEPS,
            callback_on_step_end=lambda *step: latents.append(step[-1]["latents"]) or {},
            **settings,
        )
    return torch.from_numpy(np.array(result.images[0])), latents[-1][0]


def psnr(picture, expected):
    return 10 * torch.log10(255**2 / (picture.float() - expected.float()).square().mean())


def record_pictures(inputs):
    answers = {}
    for name, settings in cases(inputs).items():
        noise = inputs.get(f"{name}.noise", inputs["noise"])
        (picture, latent), (rounded, _) = (
            draw(load(dtype, lora=name == "lora"), noise, settings)
            for dtype in (torch.float32, torch.bfloat16)
        )
        answers[f"{name}.picture"] = picture
        answers[f"{name}.latent"] = latent
        answers[f"{name}.bf16_psnr"] = psnr(rounded, picture).reshape(1)
        print(f"{name}: diffusers' own bf16 picture has a PSNR of {psnr(rounded, picture):.1f} dB")
    return answers


def with_two_heads(transformer):
    """The same matrices as two heads of 64, whose norms have the first half of the gains."""
    heads = {"n_heads": 2, "n_kv_heads": 2, "axes_dims": [16, 24, 24]}
    other = diffusers.ZImageTransformer2DModel.from_config(transformer.config, **heads)
    stored = transformer.state_dict()
    other.load_state_dict({name: stored[name][: len(t)] for name, t in other.state_dict().items()})
    return other


def record_parts(answers):
    pipeline = load(torch.float32)
    features = pipeline.encode_prompt(PROMPT, do_classifier_free_guidance=False)[0]

    def ids(prompt):
        turn = [{"role": "user", "content": prompt}]
        framed = pipeline.tokenizer.apply_chat_template(turn, add_generation_prompt=True)
        return torch.tensor(framed["input_ids"], dtype=torch.int32)

    def evaluate(transformer, noise):
        time = torch.tensor([1 - SIGMA])
        return transformer([answers[noise][:, None]], time, features, return_dict=False)[0][0][:, 0]

    vae = pipeline.vae
    tiling = copy.deepcopy(vae)
    tiling.enable_tiling()
    mean = vae.encode(answers["source"].permute(2, 0, 1)[None] / 127.5 - 1).latent_dist.mean[0]
    return {
        "ids": ids(PROMPT),
        "negative.ids": ids(NEGATIVE),
        "features": features[0],
        "evaluation": evaluate(pipeline.transformer, "noise"),
        "padded.evaluation": evaluate(pipeline.transformer, "padded.noise"),
        "two_heads.evaluation": evaluate(with_two_heads(pipeline.transformer), "noise"),
        "decoded": decode(vae, answers["padded.latent"])[0],
        "tiled": to_bytes(decode(tiling, answers["padded.latent"])),
        "encoded": (mean - vae.config.shift_factor) * vae.config.scaling_factor,
    }


def record_merged():
    pipeline = load(torch.float32, lora=True)
    pipeline.fuse_lora()
    pipeline.unload_lora_weights()
    tensors = pipeline.transformer.state_dict()
    names = [f"{target}.weight" for target in LORA_TARGETS]
    return {f"merged.{name}": tensors[name][-MERGED_ROWS:] for name in names}


def single_file_names(model, convert):
    """Checked by giving the renamed tensors to diffusers' own converter."""
    tensors = model.state_dict()
    names, renamed = {}, {}
    for name, tensor in tensors.items():
        other = name
        for pattern, replacement in SINGLE_FILE_NAMES.items():
            other = re.sub(pattern, replacement, other)
        names[name] = other
        if "attn_1" in other and tensor.dim() == 2:
            tensor = tensor[:, :, None, None]
        renamed[other] = torch.cat([renamed[other], tensor]) if other in renamed else tensor
    torch.testing.assert_close(convert(renamed, config=model.config), tensors, rtol=0, atol=0)
    return [f"{name} {other}\n" for name, other in names.items() if name != other]


def save_names(pipeline):
    lines = single_file_names(
        pipeline.transformer, single_file_utils.convert_z_image_transformer_checkpoint_to_diffusers
    )
    lines += single_file_names(pipeline.vae, single_file_utils.convert_ldm_vae_checkpoint)
    (FIXTURES / "z-image.names").write_text("".join(lines))


@torch.no_grad()
def main():
    torch.manual_seed(0)
    shutil.rmtree(FOLDER, ignore_errors=True)
    pipeline = make_pipeline()
    pipeline.save_pretrained(FOLDER, max_shard_size="2MB")
    save_names(pipeline)
    save_lora(pipeline.transformer)
    answers = make_inputs()
    answers |= record_pictures(answers)
    answers |= record_parts(answers) | record_merged()
    answers = {name: tensor.contiguous().clone() for name, tensor in answers.items()}
    save_file(answers, FIXTURES / "z-image.answers")


if __name__ == "__main__":
    main()
