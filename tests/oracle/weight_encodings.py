"""Makes tests/fixtures/encodings: every encoding, beside what gguf and mlx unpack from it.

The bytes are random rather than quantized, so that every bit of every field is exercised.
"""

import json
from pathlib import Path

import gguf
import mlx.core as mx
import numpy as np
from model_containers import finish_gguf

FIXTURES = Path(__file__).parent.parent / "fixtures" / "encodings"
GGUF_TYPES = "F16 BF16 Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS MXFP4"
RANDOM = np.random.default_rng(0)


def finite_blocks(kind, rows, columns):
    values, size = gguf.GGML_QUANT_SIZES[kind]
    candidates = RANDOM.integers(256, size=(4 * rows * columns // values, size), dtype=np.uint8)
    if kind.name == "MXFP4":  # subnormal scales, and none of the 255 that stands for NaN
        candidates[:, 0] %= 255
        candidates[:2, 0] = (0, 1)
    with np.errstate(all="ignore"):
        finite = np.isfinite(gguf.dequantize(candidates, kind)).all(axis=1)
    return candidates[finite][: rows * columns // values].reshape(rows, -1)


def make_gguf():
    writer = gguf.GGUFWriter(FIXTURES / "blocks.gguf", "none")
    for name in GGUF_TYPES.split():
        kind = gguf.GGMLQuantizationType[name]
        blocks = finite_blocks(kind, rows=2, columns=512)
        writer.add_tensor(name, blocks, raw_dtype=kind)
        writer.add_tensor(f"{name}.unpacked", gguf.dequantize(blocks, kind))
    finish_gguf(writer)


def random_words(rows, columns, bits):
    return mx.array(RANDOM.integers(1 << 32, size=(rows, columns * bits // 32), dtype=np.uint32))


def make_mlx():
    rows, columns = 2, 256
    words = random_words(rows, columns, 4)
    scales = mx.array(RANDOM.integers(100, 150, size=(rows, columns // 32), dtype=np.uint8))
    unpacked = mx.dequantize(words, scales, mode="mxfp4").astype(mx.float32)
    tensors = {"mxfp4.weight": words, "mxfp4.scales": scales, "mxfp4.weight.unpacked": unpacked}
    settings = {"bits": 4, "group_size": 32, "mode": "mxfp4"}
    scale_types = {32: mx.float16, 64: mx.bfloat16, 128: mx.float32}
    for bits in (2, 3, 4, 5, 6, 8):
        for group, dtype in scale_types.items():
            words = random_words(rows, columns, bits)
            # Scales of at most 11 bits give exact products, with or without fused multiply-adds.
            planes = RANDOM.standard_normal((2, rows, columns // group)).astype(np.float16)
            scales, biases = mx.array(planes).astype(dtype)
            wide = (scales.astype(mx.float32), biases.astype(mx.float32))
            module = f"affine-{bits}-{group}"
            settings[module] = {"bits": bits, "group_size": group}
            tensors |= {
                f"{module}.weight": words,
                f"{module}.scales": scales,
                f"{module}.biases": biases,
                f"{module}.weight.unpacked": mx.dequantize(words, *wide, group, bits),
            }
    mx.save_safetensors(str(FIXTURES / "model.safetensors"), tensors)
    (FIXTURES / "config.json").write_text(json.dumps({"quantization": settings}, indent=2) + "\n")


if __name__ == "__main__":
    FIXTURES.mkdir(parents=True, exist_ok=True)
    make_gguf()
    make_mlx()
