"""How replies are shown: Markdown, reasoning, and text that tries to be more than text."""

import pytest
from actions import button, finished_reply, script_reply, send
from playwright.sync_api import expect

CODE = (
    'def flour(grain: float, turns: int) -> float:\n    return grain * (1 - 0.8**turns)  # "<kg>"'
)
ANSWER = f"""## How a quern works

Grain falls through the **eye** of the upper stone and is *sheared* on its way out.

1. The `runner` turns on a spindle.
   - Its furrows cross those below, like [scissors](https://example.com/furrows).
2. Flour spills from the rim.

| Stone | Moves | Mass |
| --- | --- | ---: |
| Runner | yes | 18 kg |
| Bed | no | 25 kg |

```python
{CODE}
```
"""

HOSTILE = [
    "<script>window.taken = 1</script>",
    "<img src=x onerror='window.taken = 1'>",
    "<iframe srcdoc='<script>parent.taken = 1</script>'></iframe>",
    "<style>body { display: none }</style>",
    "[a](javascript:window.taken=1)",
    "[a](JaVaScRiPt:window.taken=1)",
    "[a](data:text/html,x)",
    "[a](//example.com)",
    "![a](/health)",
    "&lt;b&gt;",
]

RENDERINGS = {
    "**a *b* c** ***d*** ~~e~~": "<p><strong>a <em>b</em> c</strong> <em><strong>d</strong></em> "
    "<del>e</del></p>",
    "snake_case_name, 2*3*4, a * b, \\*x\\*": "<p>snake_case_name, 2*3*4, a * b, *x*</p>",
    "``a ` *b*`` and `open": "<p><code>a ` *b*</code> and `open</p>",
    "**open\nline \\(x\\)": "<p>**open<br>line \\(x\\)</p>",
    "# a\n---\n> b\n> > c": "<h3>a</h3><hr><blockquote><p>b</p><blockquote><p>c</p></blockquote>"
    "</blockquote>",
    "a\n3. b\n\n4. c\n  - d\n- e": '<p>a</p><ol start="3"><li><p>b</p></li><li><p>c</p><ul><li><p>d'
    "</p></li></ul></li></ol><ul><li><p>e</p></li></ul>",
}

# Gives the HTML after each of several texts has been shown in turn.
RENDER = """async (texts) => {
    const view = new (await import("./page/markdown.js")).MarkdownView();
    for (const text of texts) view.show(text);
    return view.node.innerHTML;
}"""


@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.parametrize("screen", ["desktop", "phone"])
def test_an_answer_with_reasoning(visit, tiny_server, screen, scheme):
    page = visit(tiny_server, screen, color_scheme=scheme)
    script_reply(page, ANSWER, reasoning="They ask about a hand mill.")
    send(page, "How does a quern work?")
    reply = finished_reply(page)
    expect(reply.get_by_role("heading", name="How a quern works")).to_be_visible()
    expect(reply.locator("ol ul a")).to_have_attribute("href", "https://example.com/furrows")
    expect(reply.get_by_role("cell", name="18 kg")).to_have_css("text-align", "end")
    expect(button(page, "Retry")).to_be_in_viewport()
    assert page.locator("#chat-view .scroller").evaluate("e => e.scrollWidth <= e.clientWidth")

    button(page, "Copy code").click()
    expect(page.get_by_role("status")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == CODE
    expect(reply.get_by_text("hand mill")).to_be_hidden()
    reply.get_by_text("Thought for").click()
    expect(reply.get_by_text("hand mill")).to_be_visible()


def test_markdown(visit, tiny_server):
    page = visit(tiny_server)
    assert {text: page.evaluate(RENDER, [text]) for text in RENDERINGS} == RENDERINGS


def test_a_streamed_text_ends_as_the_whole_would(visit, tiny_server):
    page = visit(tiny_server)
    text = "\n\n".join([ANSWER, *RENDERINGS])
    beginnings = [text[:end] for end in range(len(text) + 1)]
    assert page.evaluate(RENDER, beginnings) == page.evaluate(RENDER, [text])


def test_hostile_text_stays_text(visit, tiny_server):
    page = visit(tiny_server)
    text = "\n\n".join(HOSTILE)
    script_reply(page, text, reasoning=text)
    send(page, text)
    for prose in finished_reply(page).locator(".prose").all():
        assert prose.locator("*").all_text_contents() == HOSTILE
    assert page.locator(".question p").text_content() == text
    assert page.evaluate("window.taken") is None


def test_links_and_remote_pictures_fetch_nothing(visit, tiny_server):
    page = visit(tiny_server)
    script_reply(
        page, '![a](https://example.com/a) (https://example.com/b). [c](https://example.com/"x=)'
    )
    send(page, "Go")
    prose = finished_reply(page).locator("> .prose")
    expect(prose.locator("img")).to_have_count(0)
    links = prose.get_by_role("link").evaluate_all("all => all.map(a => [a.pathname, a.rel])")
    assert links == [[path, "noreferrer"] for path in ("/a", "/b", "/%22x=")]


def test_degenerate_texts_render_quickly(visit, tiny_server):
    page = visit(tiny_server)
    units = [
        "*a ",
        "[",
        "[a](",
        "> ",
        "- ",
        "` ``",
        "`",
        " ",
        "a|b\n",
        "- a\n",
        "-",
        "http://(",
        "_",
    ]
    for unit in units:
        start = page.evaluate("performance.now()")
        assert page.evaluate(RENDER, ["a\n" + unit * 20_000 + "x"])
        assert page.evaluate("performance.now()") - start < 5000, unit


def test_the_policy_forbids_html_from_strings(visit, tiny_server):
    page = visit(tiny_server)
    policy = page.request.get(tiny_server).headers["content-security-policy"]
    assert "default-src 'none'" in policy
    assert "require-trusted-types-for 'script'" in policy
    assert "unsafe" not in policy
