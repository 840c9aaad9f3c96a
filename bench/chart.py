#!/usr/bin/env python3
"""Draws docs/h100.svg from results/h100.json, beside the peers' figures and the card's limits."""

import json
from dataclasses import dataclass
from pathlib import Path

BENCH = Path(__file__).resolve().parent

WIDTH = 760
LABEL_WIDTH = 150
FULL_BAR = 500  # the length of the limit
LINE = 19
COLOURS = {"quern": "#c2571a", "limit": "#dcdcdc"}
PEER_COLOUR = "#7d8b99"


@dataclass(frozen=True)
class Panel:
    title: str
    peers: dict[str, int]  # a star marks a figure that others published
    limit: int


PANELS = {
    "oss-decode": Panel("gpt-oss-20b, Q8_0 dense, one stream", {"llama.cpp": 342}, 1040),
    "oss-bf16-decode": Panel(
        "gpt-oss-20b, bf16 dense, one stream", {"llama.cpp": 315, "vLLM*": 335}, 739
    ),
    "oss-deep-decode": Panel("gpt-oss-20b after 32,768 tokens", {"llama.cpp": 276}, 790),
    "oss-120b-decode": Panel("gpt-oss-120b, one stream", {"llama.cpp": 230}, 745),
    "oss-prefill": Panel(
        "gpt-oss-20b, prefill of 8,192", {"llama.cpp": 13600, "vLLM*": 67500}, 100000
    ),
    "oss-64-streams": Panel(
        "gpt-oss-20b, 64 streams", {"llama.cpp": 2128, "TensorRT-LLM*": 11557}, 15000
    ),
    "gemma-decode": Panel("Gemma 4 E4B, one stream", {"llama.cpp": 249}, 950),
    "gemma-prefill": Panel("Gemma 4 E4B, prefill of 8,192", {"llama.cpp": 12700}, 130000),
    "embed-batch": Panel("EmbeddingGemma, 64 texts of 512", {"torch.compile": 1040000}, 2900000),
}


def text(x: float, y: int, content: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y}" {attributes}>{content}</text>'


def bar(y: int, name: str, rate: float, limit: int) -> list[str]:
    length = FULL_BAR * rate / limit
    colour = COLOURS.get(name, PEER_COLOUR)
    return [
        text(LABEL_WIDTH - 8, y, name, 'text-anchor="end"'),
        f'<rect x="{LABEL_WIDTH}" y="{y - 12}" width="{length:.0f}" height="15" fill="{colour}"/>',
        text(LABEL_WIDTH + length + 6, y, f"{rate:,.0f}"),
    ]


def draw(results: dict[str, float]) -> str:
    y = 26
    heading = "One H100, tokens a second (random weights; * published by others)"
    shapes = [text(16, y, heading, 'font-size="15"')]
    for key, panel in PANELS.items():
        y += LINE + 12
        shapes.append(text(LABEL_WIDTH, y, panel.title, 'font-weight="bold"'))
        for name, rate in {"quern": results[key], **panel.peers, "limit": panel.limit}.items():
            y += LINE
            shapes += bar(y, name, rate, panel.limit)
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y + LINE}"'
            ' font-family="sans-serif" font-size="13" fill="#222">',
            '<rect width="100%" height="100%" fill="white"/>',
            *shapes,
            "</svg>\n",
        ]
    )


if __name__ == "__main__":
    measured = json.loads((BENCH / "results/h100.json").read_text())
    (BENCH.parent / "docs/h100.svg").write_text(draw(measured["results"]))
