"""The page as it is used, against a real server."""

import re

import pytest
from actions import CHAT, MEDIA, button, finished_reply, save_settings, script_reply, send, submit
from playwright.sync_api import expect


def test_a_conversation_with_a_trained_model(visit, trained_server):
    page = visit(trained_server)
    save_settings(page, {"Temperature": "0", "Most tokens": "40", "System prompt": "Be brief."})
    send(page, "What is the capital of France?")
    reply = finished_reply(page)
    expect(reply).to_contain_text("Paris")
    expect(reply.locator(".facts")).to_contain_text("tokens/s")
    expect(page.get_by_role("status")).to_contain_text("Paris")

    request = send(page, "And of Italy?")
    roles = [message["role"] for message in request["messages"]]
    assert roles == ["system", "user", "assistant", "user"]
    expect(finished_reply(page)).to_contain_text("Rome")
    assert submit(page, "Retry") == request
    expect(finished_reply(page)).to_contain_text("Rome")
    expect(page.locator(".turn")).to_have_count(2)


def test_a_reply_streams_and_stops(visit, trained_server):
    page = visit(trained_server)
    save_settings(page, {"Temperature": "0"})
    endless = {"ignore_eos": True}
    page.route(
        CHAT, lambda route: route.continue_(post_data=route.request.post_data_json | endless)
    )
    send(page, "Count from 1 to 1000: 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12,")
    expect(page.locator(".turn[aria-busy] .reply > .prose")).not_to_be_empty()
    expect(page.locator("#speed")).not_to_have_text("0")
    page.keyboard.press("Escape")
    expect(finished_reply(page)).to_contain_text("Stopped")
    expect(page.locator("#speed")).to_have_text("0")
    expect(page.locator("#totals dd").first).to_have_text("0")


def test_the_keyboard_alone_is_enough(visit, tiny_server):
    page = visit(tiny_server)
    expect(page.get_by_label("Chat model")).to_have_value("gemma4-e")
    script_reply(page, "Noted.")
    page.keyboard.type("one")
    page.keyboard.press("Shift+Enter")
    page.keyboard.type("two")
    page.keyboard.press("Enter")
    expect(finished_reply(page)).to_contain_text("Noted.")
    page.keyboard.press("Shift+Tab")
    expect(button(page, "Edit your message")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator(".turn")).to_have_count(0)
    expect(page.locator(":focus")).to_have_value("one\ntwo")


@pytest.mark.parametrize("screen", ["desktop", "phone"])
def test_pictures_and_recordings_reach_the_model(visit, tiny_server, screen):
    page = visit(tiny_server, screen)
    if screen == "phone":
        button(page, "Server and settings").click()
    save_settings(page, {"Most tokens": "8"})
    expect(button(page, "Attach a file")).to_be_visible()
    files = page.locator("#files")
    files.set_input_files([MEDIA / "wide.png", MEDIA / "tall.png", MEDIA / "clip.wav"])
    button(page, "Remove tall.png").click()
    button(page, "Record").click()
    expect(button(page, "Record")).to_have_attribute("aria-pressed", "true")
    page.wait_for_timeout(1000)
    button(page, "Record").click()
    expect(button(page, "Remove recording.wav")).to_be_visible()
    parts = send(page, "What are these?")["messages"][0]["content"]
    assert [part["type"] for part in parts] == ["image_url", "input_audio", "input_audio", "text"]
    expect(finished_reply(page).locator(".problem")).to_be_hidden()

    files.set_input_files({"name": "a.txt", "mimeType": "text/plain", "buffer": b"a"})
    expect(page.get_by_role("alert")).to_contain_text("a.txt is neither")


def test_a_refused_turn_is_shown_and_left_out_of_the_next(visit, tiny_server):
    page = visit(tiny_server)
    send(page, "too long " * 5000)
    expect(finished_reply(page).locator(".problem")).to_contain_text("2048")
    script_reply(page, "Fine.")
    assert send(page, "Short")["messages"] == [{"role": "user", "content": "Short"}]
    button(page, "New chat").click()
    expect(page.locator(".turn")).to_have_count(0)


@pytest.mark.parametrize(
    ("ending", "problem"),
    [([], "connection broke"), ([{"error": {"message": "<b>out of memory</b>"}}], "<b>out of")],
    ids=["cut", "error"],
)
def test_a_stream_that_fails_keeps_its_text(visit, tiny_server, ending, problem):
    page = visit(tiny_server)
    script_reply(page, "So far so good", ending=ending)
    send(page, "Go")
    expect(finished_reply(page)).to_contain_text("So far so good")
    expect(page.locator(".reply .problem")).to_contain_text(problem)


@pytest.mark.parametrize("screen", ["desktop", "phone"])
def test_drawing(visit, tiny_server, screen):
    page = visit(tiny_server, screen)
    page.get_by_role("link", name="Pictures").click()
    button(page, "Options").click()
    for label, value in {"Width": "96", "Height": "64", "Steps": "4", "Seed": "7"}.items():
        page.get_by_label(label).fill(value)
    page.get_by_label("Description").fill("a mill")
    # The steps pass too quickly to be looked at one by one.
    page.evaluate("""() => {
        const feed = document.querySelector("#pictures-view .feed");
        window.shown = "";
        const note = (changes) => changes.forEach((c) => (shown += c.addedNodes[0]?.textContent));
        new MutationObserver(note).observe(feed, { childList: true, subtree: true });
    }""")
    button(page, "Draw").click()
    with page.expect_download() as download:
        page.get_by_role("link", name="Download").click()
    assert download.value.suggested_filename == "quern-7.png"
    assert download.value.path().read_bytes().startswith(b"\x89PNG")
    expect(page.get_by_alt_text("a mill")).to_have_js_property("naturalWidth", 96)
    assert "Step 2 of 4" in " ".join(page.evaluate("shown").split())

    page.get_by_label("Width").fill("65536")
    button(page, "Draw").click()
    expect(page.get_by_role("alert")).to_contain_text("65536")
    expect(page.locator(".painting")).to_have_count(1)


def test_the_key_is_asked_for_and_kept_out_of_lasting_storage(visit, locked_server):
    page = visit(locked_server)
    for problem, key in (("needs an API key", "wrong"), ("refused that key", "sesame")):
        expect(page.get_by_role("alert")).to_contain_text(problem)
        page.get_by_label("API key").fill(key)
        page.keyboard.press("Enter")
    expect(page.locator("#health")).to_have_text("Ready")
    page.reload()
    expect(page.locator("#models")).to_contain_text(re.compile(r"gemma4-e.*Reserved[\d.]+ [kMG]B"))
    assert "sesame" not in page.evaluate("JSON.stringify(localStorage)")


def test_the_page_says_when_the_server_is_gone_and_recovers(visit, tiny_server):
    page = visit(tiny_server)
    page.route("**/status", lambda route: route.abort())
    expect(page.locator("#health")).to_have_text("Offline")
    page.unroute("**/status")
    expect(page.locator("#health")).to_have_text("Ready")


def test_a_chosen_theme_overrides_the_systems_and_lasts(visit, tiny_server):
    page = visit(tiny_server, color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(27, 25, 23)")
    button(page, "Settings").click()
    page.get_by_label("Theme").select_option("light")
    button(page, "Save").click()
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(251, 249, 246)")
