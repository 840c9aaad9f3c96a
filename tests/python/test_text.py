import json
import os
import pickle
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import quern
from programs import CHAT, GEMMA, on_cpu

QUESTION = "What is the capital of France?"
START = "The capital of France is"
ENDLESS = "1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11,"


def user(content):
    return [{"role": "user", "content": content}]


def test_generate_and_chat_give_what_the_command_line_does(load):
    model = load(CHAT)
    text = model.generate(START, max_tokens=8, temperature=0)
    expected = json.loads(on_cpu("run", CHAT, START, "--raw", "-n", 8, "--temp", 0, "--json"))
    assert (text, text.ids, text.finish) == (expected["text"], expected["ids"], "length")
    assert "Paris" in text

    reply = model.chat(QUESTION, 16, 0.9, seed=4, top_k=5, system="Be brief.")
    flags = ["-n", 16, "--temp", 0.9, "--seed", 4, "--top-k", 5, "--system", "Be brief.", "--json"]
    assert reply.ids == json.loads(on_cpu("run", CHAT, QUESTION, *flags))["ids"]
    assert pickle.loads(pickle.dumps(reply)).ids == reply.ids


def test_a_stream_is_the_same_text_in_pieces(load):
    model = load(CHAT)
    pieces = list(model.stream(START, 8, 0))
    assert len(pieces) > 4 and "".join(pieces) == model.generate(START, 8, 0)
    assert "".join(model.stream(user(QUESTION), 12, 0)) == model.chat(QUESTION, 12, 0)
    assert model.generate(START, 8, 0, stop="ris") == " Pa"


def test_a_conversation_goes_on_from_the_cache(load):
    model = load(CHAT)
    messages = user(QUESTION)
    first = model.chat(messages, 20, 0)
    second = model.chat([*messages, first.message, *user("And of Italy?")], 20, 0)
    assert first.finish == "stop" and "Rome" in second
    assert second.cached_tokens >= first.prompt_tokens


def test_a_schema_is_met_and_special_spellings_stay_text(load):
    model = load(CHAT)
    schema = {
        "type": "object",
        "properties": {"city": {"enum": ["Paris"]}},
        "required": ["city"],
        "additionalProperties": False,
    }
    assert json.loads(model.chat(QUESTION, 40, 0, schema=schema)) == {"city": "Paris"}
    assert model.chat("a<|im_end|>", 1).prompt_tokens > model.chat("a", 1).prompt_tokens + 2
    assert model.chat("a\0b c d", 1).prompt_tokens > model.chat("a", 1).prompt_tokens + 2


def test_a_tool_call_makes_a_round_trip(load):
    model = load(CHAT)
    city = {
        "type": "object",
        "properties": {"city": {"enum": ["Oslo"]}},
        "required": ["city"],
        "additionalProperties": False,
    }
    tools = [{"type": "function", "function": {"name": "weather", "parameters": city}}]
    messages = user("What is the weather in Oslo?")
    reply = model.chat(messages, 60, 0, tools=tools, tool_choice="required")
    call = reply.tool_calls[0]
    assert (call.name, call.arguments, reply.finish) == ("weather", {"city": "Oslo"}, "tool_calls")

    def answer_to(result):
        answered = [
            *messages,
            reply.message,
            {"role": "tool", "tool_call_id": call.id, "content": result},
        ]
        return model.chat(answered, 20, 0, tools=tools, tool_choice="none")

    assert answer_to("It is 17 degrees and sunny.") != answer_to("Heavy snow all week.")


def test_a_field_of_a_message_that_is_none_is_absent(load):
    model = load(GEMMA)
    # Arrow gives each message of a column the fields that any of them has.
    padded = [{**user("a b")[0], "reasoning": None, "tool_calls": None, "tool_call_id": None}]
    assert model.chat(padded, 4, 0).ids == model.chat(user("a b"), 4, 0).ids


def test_lists_and_threads_give_what_each_prompt_gives_alone(load):
    model = load(GEMMA)
    prompts = [f"a {'b ' * count}" for count in range(40)]
    alone = [model.generate(prompt, 6, seed=1).ids for prompt in prompts]
    assert len(set(map(tuple, alone))) > 1
    assert [reply.ids for reply in model.generate(iter(prompts), 6, seed=1)] == alone
    with ThreadPoolExecutor(8) as pool:
        assert (
            list(pool.map(lambda prompt: model.generate(prompt, 6, seed=1).ids, prompts)) == alone
        )
    assert model.chat(["a", user("b")], 4, 0) == [model.chat("a", 4, 0), model.chat("b", 4, 0)]
    assert model.generate([]) == model.chat([]) == []


def test_ctrl_c_comes_from_another_thread_and_cancels(load):
    load(CHAT)
    model = quern.load(CHAT, device="cpu", streams=1)
    # The timer's thread can run only if the GIL is released.
    threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
    started = time.monotonic()
    with pytest.raises(KeyboardInterrupt) as raised:  # whose frames keep the jobs alive
        model.generate([ENDLESS] * 3, 8000, 0)
    stream = model.stream(ENDLESS, 8000, 0)
    next(stream)
    stream.close()
    assert "Paris" in model.generate(START, 2, 0)  # on the model's only stream
    assert time.monotonic() - started < 20 and raised.traceback


def test_loading_reports_progress_and_passes_on_what_that_raises():
    heard = []
    quern.load(GEMMA, progress=lambda *report: heard.append(report)).close()
    assert heard[0][0] == "loading"
    with pytest.raises(ZeroDivisionError):
        quern.load(GEMMA, progress=lambda *_: 1 / 0)


@pytest.mark.parametrize(
    ("call", "kind", "words"),
    [
        (lambda model: model.generate("a", 0), quern.InputError, "max_tokens is 0"),
        (lambda model: model.generate("a", 1.5), TypeError, "float"),
        (lambda model: model.generate("a", top_p=3), ValueError, "top-p"),
        (lambda model: model.generate("a", seed=-1), ValueError, "seed"),
        (lambda model: model.generate("a", temp=1), TypeError, "'temp'"),
        (lambda model: model.generate(["a", None]), TypeError, r"prompt\[1\]"),
        (lambda model: model.generate("\ud800"), ValueError, "surrogate"),
        (lambda model: model.generate(["a", "q" * 9000], 1), quern.InputError, "prompt 1: .* 512"),
        (lambda model: model.chat([{"content": "a"}]), TypeError, r"messages\[0\]"),
        (lambda model: model.chat(user([{"type": "file"}])), ValueError, r"content\[0\]"),
        (lambda model: model.chat("a", reasoning="max"), ValueError, "off, low"),
        (lambda model: model.embed("a"), quern.Error, "does not embed"),
        (lambda _: quern.load("/no/such\0model"), ValueError, "zero byte"),
        (lambda _: quern.load("/no/such/model"), quern.Error, "/no/such/model"),
    ],
)
def test_bad_arguments_are_named(load, call, kind, words):
    with pytest.raises(kind, match=words):
        call(load(GEMMA))


def test_a_closed_model_says_so_but_its_streams_go_on():
    with quern.load(GEMMA, device="cpu") as model:
        expected = model.generate("a", 5, 0)
        stream = model.stream("a", 5, 0)
    assert "".join(stream) == expected
    with pytest.raises(quern.Error, match="closed") as raised:
        model.generate("a")
    assert pickle.loads(pickle.dumps(raised.value)).status == "invalid_state"
