"""The anthropic package against the Messages routes."""

import anthropic
import pytest
from served import (
    CHAT,
    GEMMA,
    QUESTION,
    WEATHER_QUESTION,
    Trip,
    Weather,
    assert_answers_follow_results,
    base64_of,
    user,
)

OPTIONS = {"model": CHAT, "max_tokens": 80, "extra_body": {"temperature": 0}}


def prompt_tokens(usage):
    return usage.input_tokens + usage.cache_read_input_tokens + usage.cache_creation_input_tokens


def test_models(claude):
    assert CHAT in [model.id for model in claude.models.list()]
    assert claude.models.retrieve(CHAT).display_name == CHAT


def test_errors_become_typed_exceptions(claude):
    with pytest.raises(anthropic.AuthenticationError):
        claude.with_options(api_key="another").messages.create(**OPTIONS, messages=user("Hi"))
    with pytest.raises(anthropic.NotFoundError):
        claude.messages.create(model="another", max_tokens=1, messages=user("Hi"))
    with pytest.raises(anthropic.BadRequestError, match=r"prompt is too long: \d+ tokens > 2048"):
        claude.messages.create(**OPTIONS, messages=user("word " * 3000))


def test_whole_streamed_and_counted(claude, gpt):
    request = {"system": "Be brief.", "messages": user(QUESTION)}
    whole = claude.messages.create(**OPTIONS, **request)
    (block,) = whole.content
    assert "Paris" in block.text
    assert whole.stop_reason == "end_turn"

    with claude.messages.stream(**OPTIONS, **request) as stream:
        assert "".join(stream.text_stream) == block.text
        usage = stream.get_final_message().usage
    assert usage.output_tokens == whole.usage.output_tokens
    assert claude.messages.count_tokens(model=CHAT, **request).input_tokens == prompt_tokens(usage)

    messages = [{"role": "system", "content": "Be brief."}, *user(QUESTION)]
    chat = gpt.chat.completions.create(model=CHAT, messages=messages, temperature=0, max_tokens=80)
    assert chat.choices[0].message.content == block.text


def test_a_prefix_is_continued_up_to_a_stop_sequence(claude):
    messages = [*user("Count to ten."), {"role": "assistant", "content": "1, 2, 3,"}]
    reply = claude.beta.messages.create(**OPTIONS, messages=messages, stop_sequences=["6"])
    assert reply.content[0].text == " 4, 5, "
    assert (reply.stop_reason, reply.stop_sequence) == ("stop_sequence", "6")


def test_parses_into_a_type(claude):
    request = {**OPTIONS, "messages": user("Plan a trip."), "output_format": Trip}
    trip = claude.messages.parse(**request).parsed_output
    assert isinstance(trip, Trip)
    with claude.messages.stream(**request) as stream:
        assert stream.get_final_message().parsed_output == trip


def test_tool_round_trip(claude):
    schema = Weather.model_json_schema()
    tool = {"name": "weather", "description": Weather.__doc__, "input_schema": schema}
    request = {**OPTIONS, "tools": [tool]}
    messages = user(WEATHER_QUESTION)
    choice = {"type": "any", "disable_parallel_tool_use": True}
    reply = claude.messages.create(**request, messages=messages, tool_choice=choice)
    assert reply.stop_reason == "tool_use"
    (call,) = reply.content
    Weather.model_validate(call.input)
    with claude.messages.stream(**request, messages=messages, tool_choice=choice) as stream:
        assert stream.get_final_message().content[0].input == call.input

    def answer_to(text):
        result = {"type": "tool_result", "tool_use_id": call.id, "content": text}
        history = [*messages, {"role": "assistant", "content": reply.content}, *user([result])]
        answer = claude.messages.create(**request, messages=history, tool_choice={"type": "none"})
        return answer.content[0].text

    assert_answers_follow_results(answer_to)


def test_sees(claude):
    source = {"type": "base64", "media_type": "image/png", "data": base64_of("tall.png")}
    messages = user([{"type": "image", "source": source}, {"type": "text", "text": "what is it?"}])
    reply = claude.messages.create(model=GEMMA, max_tokens=2, messages=messages)
    count = claude.messages.count_tokens(model=GEMMA, messages=messages).input_tokens
    assert count == prompt_tokens(reply.usage) > 200
