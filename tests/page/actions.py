"""What a user does on the page, and replies that no small model can be made to give."""

import json
from pathlib import Path

from playwright.sync_api import expect

MEDIA = Path(__file__).parents[1] / "fixtures/models/gemma4-media"
CHAT = "**/v1/chat/completions"


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def save_settings(page, values):
    button(page, "Settings").click()
    for label, value in values.items():
        page.get_by_role("dialog").get_by_label(label).fill(value)
    button(page, "Save").click()


def submit(page, name):
    """Presses a button that asks for a reply, and gives the request's body."""
    with page.expect_request(CHAT) as sent:
        button(page, name).click()
    return sent.value.post_data_json


def send(page, text):
    page.get_by_role("textbox", name="Message").fill(text)
    return submit(page, "Send")


def finished_reply(page):
    expect(page.locator(".turn").last).not_to_have_attribute("aria-busy", "true")
    return page.locator(".reply").last


def script_reply(page, content, reasoning="", ending=None):
    """Answers the next request in place of the server, a few characters to an event."""
    events = [
        {"choices": [{"delta": {field: text[at : at + 7]}}]}
        for field, text in (("reasoning", reasoning), ("content", content))
        for at in range(0, len(text), 7)
    ]
    usage = {"choices": [], "usage": {"completion_tokens": len(events)}}
    events += [usage] if ending is None else ending
    body = ": waiting\n\n" + "".join(f"data: {json.dumps(event)}\n\n" for event in events)
    page.route(
        CHAT, lambda route: route.fulfill(content_type="text/event-stream", body=body), times=1
    )
