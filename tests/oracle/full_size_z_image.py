"""Holds `quern image` against diffusers in f32 at full size, and can time diffusers.

    quern-synth z-image --format safetensors --out MODEL
    python tests/oracle/full_size_z_image.py MODEL --quern build/bin/quern --fp8 --time

One step from pure noise moves the latent by exactly one evaluation, so `--latent` reveals it, the
text encoder's error included. The VAE is compared on that latent. Prints one JSON object a line,
and exits with 1 if a result is out of bounds. Needs torch, transformers and diffusers, and about
70 GB on a GPU.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import diffusers
import numpy as np
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file

PROMPT = "a water mill at dawn, with mist on the river and a heron in the reeds"
TIMED_CAPTION = 128
TIMED_RUNS = 5
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

# For quern's reference backend, and for the tuned ones.
REFERENCE_WORST_ROW, REFERENCE_PSNR = 2e-4, 50
TUNED_MEDIAN_ROW, TUNED_TO_BF16, TUNED_PSNR = 5e-2, 3, 30


def report(**fields):
    print(json.dumps(fields), flush=True)


class Network:
    """Stored tensors on the device. Building on the meta device skips random initialization."""

    def __init__(self, kind, folder):
        self.kind, self.config = kind, kind.load_config(folder)
        self.tensors = {}
        for shard in sorted(folder.glob("*.safetensors")):
            self.tensors |= load_file(shard, device=DEVICE)

    def build(self, dtype):
        with torch.device("meta"):
            model = self.kind.from_config(self.config)
        model.load_state_dict({name: t.to(dtype) for name, t in self.tensors.items()}, assign=True)
        return model.eval()


def run_quern(arguments, folder, name, *options):
    """The latent after one step from noise.npy, and its picture."""
    picture, latent = folder / f"{name}.png", folder / f"{name}.npy"
    command = [arguments.quern, "image", arguments.model, PROMPT, "--device", arguments.device]
    command += ["--steps", "1", "--guidance", "0", "--noise", folder / "noise.npy", "--json"]
    command += ["-o", picture, "--latent", latent, *options]
    subprocess.run(command, check=True, stdout=sys.stderr)
    return torch.from_numpy(np.load(latent)), torch.from_numpy(np.array(Image.open(picture)))


def text_features(model):
    """In bf16, as they are stored, and in f32."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(model / "tokenizer")
    framed = f"<|im_start|>user\n{PROMPT}<|im_end|>\n<|im_start|>assistant\n"
    ids = tokenizer(framed, return_tensors="pt").input_ids.to(DEVICE)
    encoder = transformers.Qwen3Model.from_pretrained(model / "text_encoder", dtype=torch.bfloat16)
    rounded = encoder.to(DEVICE)(ids, output_hidden_states=True).hidden_states[-2][0]
    return rounded, encoder.float()(ids, output_hidden_states=True).hidden_states[-2][0]


def evaluate(transformer, noise, features):
    latents = [noise.to(DEVICE, features.dtype)[:, None]]
    start = torch.zeros(1, device=DEVICE)
    return transformer(latents, start, [features], return_dict=False)[0][0][:, 0].float()


def decode(vae, latent):
    unscaled = latent.to(DEVICE)[None] / vae.config.scaling_factor + vae.config.shift_factor
    colors = vae.decode(unscaled.to(vae.dtype)).sample[0].float()
    return (255 * (colors / 2 + 0.5).clamp(0, 1)).round().byte().permute(1, 2, 0)


def row_errors(actual, expected):
    """A row is a patch."""
    difference, rows = (
        torch.pixel_unshuffle(planes.cpu(), 2).flatten(1).double()
        for planes in (actual.cpu() - expected.cpu(), expected)
    )
    errors = difference.norm(dim=0) / rows.norm(dim=0)
    return {"median": errors.median().item(), "worst": errors.max().item()}


def psnr(picture, expected):
    error = (picture.cpu().double() - expected.cpu().double()).square().mean()
    return (10 * torch.log10(255**2 / error.clamp(min=1e-10))).item()


def check(arguments, noise, transformer, vae, results):
    rounded_features, features = text_features(arguments.model)
    torch.cuda.empty_cache()
    expected = evaluate(transformer.build(torch.float32), noise, features)
    own = row_errors(evaluate(transformer.build(torch.bfloat16), noise, rounded_features), expected)
    latent, picture = results["plain"].result()
    errors = row_errors(latent - noise, expected)
    report(compared="evaluation", quern=errors, diffusers_bf16=own)

    decoded = decode(vae.build(torch.float32), latent)
    decibels = psnr(picture, decoded)
    report(
        compared="vae",
        quern_psnr=decibels,
        diffusers_bf16_psnr=psnr(decode(vae.build(torch.bfloat16), latent), decoded),
        clamped_share=((decoded == 0) | (decoded == 255)).float().mean().item(),
    )
    if "fp8" in results:
        report(compared="fp8", quern=row_errors(results["fp8"].result()[0] - noise, expected))
    if arguments.device == "reference":
        return errors["worst"] <= REFERENCE_WORST_ROW and decibels >= REFERENCE_PSNR
    most = min(TUNED_MEDIAN_ROW, TUNED_TO_BF16 * own["median"])
    return errors["median"] <= most and decibels >= TUNED_PSNR


def time_calls(name, call):
    seconds = []
    for _ in range(2 + TIMED_RUNS):
        start = time.perf_counter()
        call().cpu()
        seconds.append(time.perf_counter() - start)
    report(timed=name, ms=1e3 * statistics.median(seconds[2:]), first_seconds=seconds[0])


def time_diffusers(noise, transformer, vae, compile_vae):
    """In bf16. Each repeated block is compiled once for each shape that it meets."""
    features = torch.randn(TIMED_CAPTION, transformer.config.cap_feat_dim).to(DEVICE).bfloat16()
    noise = noise.to(DEVICE)
    torch._dynamo.config.recompile_limit = 32
    time_calls("evaluation, eager", lambda: evaluate(transformer, noise, features))
    time_calls("vae, eager", lambda: decode(vae, noise))
    for block in [*transformer.noise_refiner, *transformer.layers]:
        block.compile(dynamic=False)
    time_calls("evaluation, compiled", lambda: evaluate(transformer, noise, features))
    if compile_vae:
        for module in vae.to(memory_format=torch.channels_last).decoder.modules():
            if isinstance(module, diffusers.models.resnet.ResnetBlock2D):
                module.compile(dynamic=False)
        time_calls("vae, compiled", lambda: decode(vae, noise))


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", type=Path, help="a diffusers folder")
    parser.add_argument("--quern", help="the program; without it nothing is compared")
    parser.add_argument("--device", default=DEVICE, help="quern's")
    parser.add_argument("--side", type=int, default=1024, help="of the picture")
    parser.add_argument("--fp8", action="store_true", help="also report the error of --fp8")
    parser.add_argument("--time", action="store_true", help="time diffusers, eager and compiled")
    parser.add_argument("--eager-vae", action="store_true", help="do not time a compiled VAE")
    arguments = parser.parse_args()
    if not arguments.quern and not arguments.time:
        parser.error("expected --quern, --time or both")
    return arguments


@torch.no_grad()
def main():
    arguments = parse_arguments()
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.manual_seed(0)
    noise = torch.randn(16, arguments.side // 8, arguments.side // 8)
    passed = True
    # quern runs while diffusers loads.
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(1) as pool:
        folder, results = Path(name), {}
        np.save(folder / "noise.npy", noise.numpy())
        if arguments.quern:
            results["plain"] = pool.submit(run_quern, arguments, folder, "plain")
            if arguments.fp8:
                results["fp8"] = pool.submit(run_quern, arguments, folder, "fp8", "--fp8")
        transformer = Network(diffusers.ZImageTransformer2DModel, arguments.model / "transformer")
        vae = Network(diffusers.AutoencoderKL, arguments.model / "vae")
        if results:
            passed = check(arguments, noise, transformer, vae, results)
            report(passed=passed)
    if arguments.time:
        networks = transformer.build(torch.bfloat16), vae.build(torch.bfloat16)
        time_diffusers(noise, *networks, compile_vae=not arguments.eager_vae)
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
