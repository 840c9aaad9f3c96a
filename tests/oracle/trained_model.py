"""Records what transformers predicts with SmolLM2's trained weights, in f32.

Whole rows of logits are too large to commit. Each position keeps the logits of its likeliest
tokens, and one more that stands for all the others together.
"""

from pathlib import Path

import torch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
OUTPUT = Path(__file__).parent.parent / "fixtures" / "smollm2.answers"
KEPT = 48
CONVERSATION = [
    {"role": "user", "content": "How does a hand mill work, and how much flour can it make?"},
    {
        "role": "assistant",
        "content": "Grain falls through a hole in the upper stone, which is turned against the "
        "lower one. Flour spills out at the rim. At 1.5 kg an hour, 4 hours give 6 kg:\n"
        "```python\nprint(1.5 * 4)\n```",
    },
]


def main():
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    ids = tokenizer.apply_chat_template(CONVERSATION, return_tensors="pt")["input_ids"]
    with torch.no_grad():
        ranked = model(ids).logits[0].double().sort(descending=True)
    others = ranked.values[:, KEPT:].logsumexp(dim=1, keepdim=True)
    answers = {
        "ids": ids[0].int(),
        "likeliest": ranked.indices[:, :KEPT].int().contiguous(),
        "logits": torch.cat([ranked.values[:, :KEPT], others], dim=1).float(),
    }
    save_file(answers, OUTPUT)


if __name__ == "__main__":
    main()
