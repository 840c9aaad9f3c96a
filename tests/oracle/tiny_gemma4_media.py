"""The tiny Gemma 4 models' processor and media files, and transformers' answers for them.

An answers file holds `ids` (placeholders expanded), `logits` for every row, the `soft_tokens` that
replace the placeholders, in the prompt's order, and `bf16_error` and `soft_bf16_error`: the median
row's error when transformers itself runs in bf16.
"""

import string
import wave

import numpy as np
import torch
import transformers
from PIL import Image
from safetensors.torch import save_file
from tiny_models import FIXTURES, median_error
from transformers.video_utils import VideoMetadata

MEDIA = FIXTURES / "gemma4-media"
PICTURES = {"wide.png": (72, 50), "tall.png": (30, 64)}
FRAMES = {"frame-0.png": 0, "frame-1.png": 61}  # and the second at which each is shown
CLIP_SAMPLES = 118 * 160 + 77  # 118 mel frames, so the last token sees padding; 29.6 raw frames

MARKERS = {"boi": "<|image>", "eoi": "<image|>", "boa": "<|audio>", "eoa": "<audio|>"}
PLACEHOLDERS = {"image": "<|image|>", "audio": "<|audio|>", "video": "<|video|>"}
CONTROLS = ["<|turn>", "<turn|>", "<|think|>", "<|channel>", "<channel|>", *MARKERS.values()]
MERGES = [("▁", letter) for letter in string.ascii_lowercase[:23]]
# The first three and <|tool_response> have Gemma 4's own ids. The placeholders come last.
VOCABULARY = [
    *("<pad>", "<eos>", "<bos>", "<unk>", "<mask>"),
    *CONTROLS,
    *string.ascii_lowercase,
    *string.digits,
    "<|tool_response>",
    *"▁\n:.,?",
    *map("".join, MERGES),
    *PLACEHOLDERS.values(),
]
TEXT_TOKENS = len(VOCABULARY) - len(PLACEHOLDERS)
TOKEN_SETTINGS = {
    f"{role}_token_{'index' if role == 'eoa' else 'id'}": VOCABULARY.index(token)
    for role, token in (MARKERS | PLACEHOLDERS).items()
}
TEMPLATE = """\
{{- bos_token -}}
{%- for message in messages -%}
  {{- '<|turn>' + ('model' if message.role == 'assistant' else message.role) + '\\n' -}}
  {%- if message.content is string -%}
    {{- message.content | trim -}}
  {%- else -%}
    {%- for part in message.content -%}
      {{- part.text | trim if part.type == 'text' else '<|' + part.type + '|>' -}}
    {%- endfor -%}
  {%- endif -%}
  {{- '<turn|>\\n' -}}
{%- endfor -%}
{{- '<|turn>model\\n' if add_generation_prompt -}}
"""


def write_media():
    MEDIA.mkdir()
    random = np.random.default_rng(0)
    for name, (width, height) in (PICTURES | dict.fromkeys(FRAMES, (48, 27))).items():
        # Coarse noise tells the soft tokens apart, and fine noise the pixels of a patch.
        coarse = Image.fromarray(
            random.integers(256, size=(height // 6, width // 6, 3), dtype="u1")
        )
        fine = Image.fromarray(random.integers(256, size=(height, width, 3), dtype="u1"))
        Image.blend(coarse.resize(fine.size), fine, 0.45).save(MEDIA / name)

    time = np.arange(CLIP_SAMPLES) / 16000
    pitch = np.repeat(random.uniform(100, 1500, CLIP_SAMPLES // 500 + 1), 500)[:CLIP_SAMPLES]
    phase = 2 * np.pi * np.cumsum(pitch) / 16000
    tones = sum(np.sin(harmonic * phase) / harmonic for harmonic in (1, 2, 3, 5))
    loudness = 0.17 + 0.15 * np.sin(2 * np.pi * 3 * time)
    samples = loudness * (tones + 0.02 * random.standard_normal(CLIP_SAMPLES))
    with wave.open(str(MEDIA / "clip.wav"), "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes((samples * 32767).astype("<i2").tobytes())


def read_clip():
    with wave.open(str(MEDIA / "clip.wav")) as file:
        return np.frombuffer(file.readframes(CLIP_SAMPLES), "<i2").astype(np.float32) / 32768


def make_processor(model_type):
    family = "Gemma4Unified" if model_type == "gemma4_unified" else "Gemma4"
    tokenizer = transformers.GemmaTokenizer(
        vocab={token: index for index, token in enumerate(VOCABULARY)},
        merges=MERGES,
        extra_special_tokens={
            f"{role}_token": token for role, token in (MARKERS | PLACEHOLDERS).items()
        },
    )
    tokenizer.add_tokens([*CONTROLS, "<|tool_response>"], special_tokens=True)
    return getattr(transformers, f"{family}Processor")(
        feature_extractor=getattr(transformers, f"{family}AudioFeatureExtractor")(),
        image_processor=getattr(transformers, f"{family}ImageProcessor")(),
        video_processor=getattr(transformers, f"{family}VideoProcessor")(),
        tokenizer=tokenizer,
        chat_template=TEMPLATE,
    )


def prepare(processor, media, **inputs):
    """One user's turn: the media in order, and then the question."""
    content = [*({"type": kind} for kind in media), {"type": "text", "text": "what is this?"}]
    text = processor.apply_chat_template(
        [{"role": "user", "content": content}], add_generation_prompt=True
    )
    return processor(text=text, return_tensors="pt", **inputs)


def mixed(processor, hears):
    """Both pictures at the smallest budget, and the clip if the model takes one."""
    pictures = [[Image.open(MEDIA / name) for name in PICTURES]]
    options = {"images": pictures, "images_kwargs": {"max_soft_tokens": 70}}
    if hears:
        return prepare(processor, ["image", "image", "audio"], audio=[read_clip()], **options)
    return prepare(processor, ["image", "image"], **options)


def picture(processor, _):
    """At the default budget."""
    return prepare(processor, ["image"], images=[[Image.open(MEDIA / "wide.png")]])


def video(processor, _):
    frames = np.stack([Image.open(MEDIA / name) for name in FRAMES])
    seconds = list(FRAMES.values())
    metadata = VideoMetadata(total_num_frames=seconds[-1] + 1, fps=1, frames_indices=seconds)
    options = {"video_metadata": [metadata], "do_sample_frames": False}
    return prepare(processor, ["video"], videos=[frames], videos_kwargs=options)


def run(model, inputs):
    """Gives the logits and the soft tokens."""
    ids = inputs["input_ids"]
    inputs = {key: value for key, value in inputs.items() if key != "video_metadata"}
    if model.config.model_type == "gemma4_unified":
        # `forward` would open a picture's block in the global layers too. These are the masks that
        # the model builds for generation, which follow Google's rule.
        inputs["attention_mask"] = model.create_masks_for_generate(
            config=model.config,
            inputs_embeds=model.get_input_embeddings()(ids),
            attention_mask=inputs["attention_mask"],
            cache=None,
            position_ids=torch.arange(ids.shape[1])[None],
            mm_token_type_ids=inputs["mm_token_type_ids"],
        )
    seen = {}
    model.model.language_model.register_forward_pre_hook(
        lambda _, __, arguments: seen.update(arguments), with_kwargs=True
    )
    with torch.no_grad():
        logits = model(**inputs, use_cache=False).logits
    return logits[0].float(), seen["inputs_embeds"][ids >= TEXT_TOKENS].float()


def record_media(name, load, case):
    """Writes NAME.CASE.answers. `load` gives the model in a dtype."""
    model = load(torch.float32)
    inputs = case(make_processor(model.config.model_type), model.config.audio_config is not None)
    logits, soft_tokens = run(model, inputs)
    rounded_logits, rounded_soft_tokens = run(load(torch.bfloat16), inputs)
    answers = {
        "ids": inputs["input_ids"][0].int(),
        "logits": logits,
        "soft_tokens": soft_tokens,
        "bf16_error": median_error(rounded_logits, logits),
        "soft_bf16_error": median_error(rounded_soft_tokens, soft_tokens),
    }
    save_file(answers, FIXTURES / f"{name}.{case.__name__}.answers")
    print(
        f"{name}, {case.__name__}: {len(logits)} rows; transformers' own bf16 error is",
        f"{answers['bf16_error'].item():.4f}, {answers['soft_bf16_error'].item():.4f} for the soft",
        "tokens",
    )
