"""Records the tiny Gemma 4 towers' soft tokens for every token budget and every ending of a clip.

Writes NAME.sizes.answers beside the models that tiny_gemma4.py made. `picture-BUDGET` holds every
seventh soft token of wide.png and `picture-BUDGET-tokens` their count; `clip-SAMPLES` holds the
soft tokens of that many samples from the start of clip.wav.
"""

import torch
from PIL import Image
from safetensors.torch import save_file
from tiny_gemma4_media import MEDIA, make_processor, prepare, read_clip, run
from tiny_models import FIXTURES
from transformers import AutoModelForCausalLM

BUDGETS = (70, 140, 280, 560, 1120)
KEPT_EVERY = 7
# 1 mel frame and 4 to 7, which end a token in every way; and a raw frame that is one sample short,
# whole, and one sample over.
CLIP_SAMPLES = (161, 639, 640, 641, 801, 961, 1121)


def record(name):
    model = AutoModelForCausalLM.from_pretrained(
        FIXTURES / name, dtype=torch.float32, attn_implementation="eager"
    ).eval()
    processor = make_processor(model.config.model_type)
    answers = {}
    for budget in BUDGETS:
        options = {"max_soft_tokens": budget}
        pictures = [[Image.open(MEDIA / "wide.png")]]
        _, tokens = run(
            model, prepare(processor, ["image"], images=pictures, images_kwargs=options)
        )
        answers[f"picture-{budget}"] = tokens[::KEPT_EVERY].contiguous()
        answers[f"picture-{budget}-tokens"] = torch.tensor([len(tokens)], dtype=torch.int32)
    for samples in CLIP_SAMPLES:
        _, tokens = run(model, prepare(processor, ["audio"], audio=[read_clip()[:samples]]))
        answers[f"clip-{samples}"] = tokens
    save_file(answers, FIXTURES / f"{name}.sizes.answers")


if __name__ == "__main__":
    record("gemma4-e")
    record("gemma4-unified")
