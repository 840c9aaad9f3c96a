"""What the encoder fixtures have in common: their place, and the form of their answers.

An answers file holds `texts` and `task` (UTF-8, with a zero after each text), their `ids` one after
another, and the `vectors`. For a reranker the first text is the query, and it holds `scores`.
"""

from pathlib import Path

import torch
from safetensors.torch import save_file

FIXTURES = Path(__file__).parent.parent / "fixtures" / "encoders"


def packed(texts):
    return torch.tensor(list("".join(f"{text}\0" for text in texts).encode()), dtype=torch.uint8)


def vectors_of(model, inputs, task=None):
    """Each input alone, so that no answer depends on padding."""
    return model.encode(inputs, prompt_name=task, batch_size=1, convert_to_tensor=True).float()


def scores_of(model, texts):
    query, *documents = texts
    pairs = [(query, document) for document in documents]
    return model.predict(pairs, batch_size=1, convert_to_tensor=True).float()


def text_answers(model, texts, task):
    prompt = model.prompts[task]
    ids = [model.preprocess([text], prompt=prompt)["input_ids"][0] for text in texts]
    return {
        "texts": packed(texts),
        "task": packed([task]),
        "ids": torch.cat(ids).int(),
        "vectors": vectors_of(model, texts, task),
    }


def save(name, answers):
    save_file(
        {key: value.contiguous() for key, value in answers.items()}, FIXTURES / f"{name}.answers"
    )
