"""Records what Jinja2, set up by transformers, renders for tests/chat/jinja_test.cpp.

Run from the root of the checkout. The published templates are read from ../shared, and only digests
of their renderings are kept.
"""

import json
from datetime import datetime
from pathlib import Path

import jinja_cases
from chat_conversations import CONVERSATIONS, DEFAULTS
from transformers.utils.chat_template_utils import _compile_jinja_template

NOW = datetime(2025, 8, 5, 9, 30)
SHARED = Path("../shared")
FIXTURES = Path("tests/fixtures/chat")


def render(source, variables):
    return _compile_jinja_template(source).render(**variables, strftime_now=NOW.strftime)


def render_or_none(source, variables):
    try:
        return render(source, variables)
    except Exception:  # Templates fail with Python's errors as well as Jinja's.
        return None


def digest(text):
    """64-bit FNV-1a, or "refused"."""
    if text is None:
        return "refused"
    state = 0xCBF29CE484222325
    for byte in text.encode():
        state = (state ^ byte) * 0x100000001B3 % 2**64
    return f"{state:016x}"


def language():
    context = jinja_cases.CONTEXT
    for source in jinja_cases.ERRORS:
        assert render_or_none(source, context) is None, source
    rendered = {source: render(source, context) for source in jinja_cases.VALID}
    return {"context": context, "rendered": rendered, "refused": jinja_cases.ERRORS}


def published():
    contexts = {name: DEFAULTS | variables for name, variables in CONVERSATIONS.items()}
    paths = [*SHARED.glob("testdata/templates/*.jinja"), *SHARED.glob("configs/*/*.jinja")]
    digests = {
        str(path.relative_to(SHARED)): {
            name: digest(render_or_none(path.read_text(), context))
            for name, context in contexts.items()
        }
        for path in sorted(paths)
    }
    return {"contexts": contexts, "digests": digests}


if __name__ == "__main__":
    for name, record in [("language", language), ("published", published)]:
        (FIXTURES / f"{name}.json").write_text(json.dumps(record()) + "\n")
