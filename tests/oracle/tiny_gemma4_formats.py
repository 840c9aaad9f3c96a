"""Converts a tiny Gemma 4 with the publishers' converters, and unpacks what they wrote."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import gguf
import torch
from mlx_vlm.convert import convert
from mlx_vlm.utils import load_model
from tiny_models import FIXTURES, unpack_mlx, write_json


def with_unpacked(tensors, unpacked):
    """Replaces each tensor that was quantized with its unpacked values.

    The two are paired by content, so that the oracle shares no table of names with quern.
    """
    tensors = {name: tensor.clone() for name, tensor in tensors.items()}
    places = list(tensors.values())
    places += [half for name in tensors if "gate_up" in name for half in tensors[name].chunk(2, 1)]
    for values in unpacked:
        alike = [place for place in places if place.shape == values.shape]
        nearest = min(alike, key=lambda place: (place - values).norm())
        assert (nearest - values).norm() < 0.2 * values.norm()
        nearest.copy_(values)
    return tensors


def write_mlx(source, name, tensors, tower_bits):
    """As in mlx-community's files, routers keep more bits and the embedders are quantized."""

    def predicate(path, _):
        if "_tower" in path:
            return {"group_size": 32, "bits": tower_bits} if tower_bits else False
        return {"group_size": 32, "bits": 8} if path.endswith("router.proj") else True

    folder = FIXTURES / name
    convert(str(source), folder, quantize=True, q_group_size=32, quant_predicate=predicate)
    model = load_model(folder)
    (folder / "README.md").unlink()
    (folder / "model.safetensors.index.json").unlink()
    unpacked = unpack_mlx(model)
    quantized = [key.removesuffix("scales") for key in unpacked if key.endswith(".scales")]
    return with_unpacked(tensors, [unpacked[f"{module}weight"] for module in quantized])


def write_gguf(source, name, tensors, tower_type):
    """Writes NAME-q4.gguf and its mmproj."""
    model, towers = FIXTURES / f"{name}-q4.gguf", FIXTURES / f"mmproj-{name}-{tower_type}.gguf"
    script = Path(os.environ["LLAMA_CPP"]) / "convert_hf_to_gguf.py"
    with tempfile.TemporaryDirectory() as scratch:
        # Without a model type the converter reads the config itself. transformers would hand it a
        # `per_layer_config`, which it does not know.
        folder = shutil.copytree(source, Path(scratch) / name)
        config = json.loads((folder / "config.json").read_text())
        del config["model_type"]
        write_json(folder / "config.json", config)
        converter = [sys.executable, script, folder, "--model-name", name]
        floats = Path(scratch) / "floats.gguf"
        for command in (
            [*converter, "--outtype", "bf16", "--outfile", floats],
            ["llama-quantize", floats, model, "Q4_0", "1"],
            [*converter, "--mmproj", "--outtype", tower_type, "--outfile", towers],
        ):
            subprocess.run(command, check=True, capture_output=True)
    unpacked = [
        torch.tensor(gguf.dequantize(tensor.data, tensor.tensor_type))
        for path in (model, towers)
        for tensor in gguf.GGUFReader(path).tensors
        if tensor.tensor_type.name.startswith("Q")
    ]
    return with_unpacked(tensors, unpacked)
