"""quern and Hugging Face's libraries read what each other has written."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from served import CHAT, EMBEDDER, GEMMA, PROGRAM, QUESTION, ROOT

hub = pytest.importorskip("huggingface_hub")


def quern(*arguments, **environment):
    result = subprocess.run(
        [PROGRAM, *arguments],
        env=os.environ | environment,
        input="",
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_huggingface_hub_reads_our_cache(tmp_path):
    quern("pull", EMBEDDER, HF_HUB_CACHE=str(tmp_path))
    scan = hub.scan_cache_dir(tmp_path)
    assert not scan.warnings
    assert [(repo.repo_id, set(repo.refs)) for repo in scan.repos] == [(EMBEDDER, {"main"})]

    def fetch(**options):
        return Path(
            hub.hf_hub_download(EMBEDDER, "model.safetensors", cache_dir=tmp_path, **options)
        )

    weights = fetch(local_files_only=True)
    written = weights.stat().st_mtime_ns
    # Online it asks for the file's checksum, and finds our blob under that name.
    assert fetch() == weights
    assert weights.stat().st_mtime_ns == written


def test_we_read_its_cache(tmp_path):
    patterns = ["*.json", "model.safetensors"]
    hub.snapshot_download(EMBEDDER, cache_dir=tmp_path, allow_patterns=patterns)
    offline = {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    assert EMBEDDER in quern("list", **offline)
    assert quern("embed", EMBEDDER, QUESTION, **offline) == quern("embed", EMBEDDER, QUESTION)


@pytest.mark.parametrize("name", [CHAT, str(ROOT / GEMMA)])
def test_a_model_that_transformers_saved_again_gives_the_same_answer(name, tmp_path):
    transformers = pytest.importorskip("transformers")

    def answer(model):
        options = ["--device", "cpu", "--temp", "0", "-n", "20", "--json"]
        reply = json.loads(quern("run", model, QUESTION, *options))
        return reply["prompt_tokens"], reply["ids"]

    expected = answer(name)
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype="auto")
    model.save_pretrained(tmp_path, max_shard_size="100MB")
    transformers.AutoTokenizer.from_pretrained(name).save_pretrained(tmp_path)
    assert answer(tmp_path) == expected
