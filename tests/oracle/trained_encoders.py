"""Records what sentence-transformers gives with three trained encoders, in f32."""

import random

import torch
from encoder_answers import FIXTURES, packed, save, scores_of, text_answers, vectors_of
from PIL import Image
from sentence_transformers import CrossEncoder, SentenceTransformer
from tiny_gemma4_media import MEDIA, read_clip

QUERY = "How much flour does a hand mill make?"
SENTENCES = [
    "A rotary quern grinds about 1.5 kg of flour in an hour.",
    "Grain falls through the eye of the upper stone, and meal spills out at the rim.",
    "The 07:42 to Zürich leaves from platform 9, weather permitting.",
    "for (int i = 0; i < n; ++i) sum += x[i] * y[i];",
    "石臼で小麦を挽く。",
    "Tidal mills fill a pond twice a day and work while it empties.",
]


def long_text(sentences):
    choices = random.Random(0).choices(SENTENCES, k=sentences)
    return " ".join(f"{number}. {sentence}" for number, sentence in enumerate(choices))


def main():
    FIXTURES.mkdir(exist_ok=True)
    options = {"model_kwargs": {"dtype": torch.float32}}
    model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", **options)
    save("trained-minilm", text_answers(model, [QUERY, *SENTENCES, "", long_text(10)], "query"))

    model = CrossEncoder("cross-encoder/ms-marco-MiniLM-L6-v2", **options)
    texts = [QUERY, *SENTENCES, long_text(10)]
    save("trained-ms-marco", {"texts": packed(texts), "scores": scores_of(model, texts)})

    model = SentenceTransformer("google/embeddinggemma-2", **options)
    save("trained-gemma2-short", text_answers(model, [QUERY, *SENTENCES[2:5], ""], "query"))
    answers = text_answers(model, [long_text(60)], "document")
    assert len(answers["ids"]) > 2 * 512 + 2
    save("trained-gemma2-long", answers)
    model[0].processor.image_processor.max_soft_tokens = 70  # the smallest budget, to save time
    media = {"picture": {"image": Image.open(MEDIA / "wide.png")}, "clip": {"audio": read_clip()}}
    save("trained-gemma2-media", {name: vectors_of(model, [part]) for name, part in media.items()})


if __name__ == "__main__":
    main()
