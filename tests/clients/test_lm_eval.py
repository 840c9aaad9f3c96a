"""lm-eval scores a small task through the server, and through its own transformers backend.

A language model wrote questions.jsonl, which serves to compare the backends and nothing else.
"""

from pathlib import Path

import pytest
from served import API_KEY, CHAT

lm_eval = pytest.importorskip("lm_eval")

QUESTIONS = {
    "dataset_path": "json",
    "dataset_kwargs": {"data_files": {"test": str(Path(__file__).parent / "questions.jsonl")}},
    "test_split": "test",
    "doc_to_text": "{{question}}",
}
CHOICES = {
    **QUESTIONS,
    "task": "choices",
    "output_type": "multiple_choice",
    "doc_to_choice": "choices",
    "doc_to_target": "answer",
    "metric_list": [{"metric": "acc"}, {"metric": "acc_norm"}],
}
CONTINUATIONS = {
    **QUESTIONS,
    "task": "continuations",
    "output_type": "generate_until",
    "doc_to_target": " {{choices[answer]}}",
    "generation_kwargs": {"until": [".", ","], "max_gen_toks": 3, "do_sample": False},
    "metric_list": [{"metric": "exact_match"}],
}


def evaluate(backend, **arguments):
    tasks = [dict(CHOICES), dict(CONTINUATIONS)]
    return lm_eval.simple_evaluate(backend, arguments, tasks, batch_size=4, device="cpu")


def responses(results, task):
    return [answer for sample in results["samples"][task] for answer in sample["filtered_resps"]]


def test_the_completions_client_agrees_with_transformers(f32_url, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", API_KEY)
    ours = evaluate("local-completions", model=CHAT, base_url=f"{f32_url}/v1/completions")
    theirs = evaluate("hf", pretrained=CHAT, dtype="float32")

    scores, expected = responses(ours, "choices"), responses(theirs, "choices")
    assert len(scores) == 36
    print(
        "largest difference:", max(abs(a[0] - b[0]) for a, b in zip(scores, expected, strict=True))
    )
    for (score, greedy), (expected_score, expected_greedy) in zip(scores, expected, strict=True):
        assert score == pytest.approx(expected_score, abs=0.05)
        assert greedy == expected_greedy
    assert responses(ours, "continuations") == responses(theirs, "continuations")
    for metric in ("acc,none", "acc_norm,none"):
        assert ours["results"]["choices"][metric] == theirs["results"]["choices"][metric]
