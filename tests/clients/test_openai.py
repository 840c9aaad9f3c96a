"""The openai package against every route that it knows."""

import base64
import io
import json
import math

import openai
import pytest
from PIL import Image
from served import (
    CHAT,
    EMBEDDER,
    GEMMA,
    MEDIA,
    PAINTER,
    QUESTION,
    RERANKER,
    WEATHER_QUESTION,
    Trip,
    Weather,
    assert_answers_follow_results,
    base64_of,
    user,
)

CHAT_OPTIONS = {"model": CHAT, "temperature": 0, "max_completion_tokens": 80}
RESPONSE_OPTIONS = {"model": CHAT, "temperature": 0, "max_output_tokens": 80}


def test_models(gpt):
    assert {CHAT, EMBEDDER, RERANKER} < {model.id for model in gpt.models.list()}
    assert gpt.models.retrieve(CHAT).context_length == 2048


def test_errors_become_typed_exceptions(gpt):
    with pytest.raises(openai.AuthenticationError):
        gpt.with_options(api_key="another").models.list()
    with pytest.raises(openai.NotFoundError) as unknown:
        gpt.chat.completions.create(model="another", messages=user("Hi"))
    assert unknown.value.code == "model_not_found"
    assert unknown.value.request_id
    with pytest.raises(openai.BadRequestError) as too_long:
        gpt.chat.completions.create(model=CHAT, messages=user("word " * 3000), stream=True)
    assert (too_long.value.code, too_long.value.param) == ("context_length_exceeded", "messages")


def test_chat_whole_and_streamed(gpt):
    request = {**CHAT_OPTIONS, "messages": user(QUESTION), "logprobs": True, "top_logprobs": 2}
    whole = gpt.chat.completions.create(**request)
    choice = whole.choices[0]
    assert "Paris" in choice.message.content
    assert choice.finish_reason == "stop"
    assert "".join(entry.token for entry in choice.logprobs.content) == choice.message.content

    with gpt.chat.completions.stream(**request, stream_options={"include_usage": True}) as stream:
        deltas = [event.delta for event in stream if event.type == "content.delta"]
        streamed = stream.get_final_completion()
    assert "".join(deltas) == choice.message.content
    assert streamed.choices[0].logprobs == choice.logprobs
    assert streamed.usage.total_tokens == whole.usage.total_tokens


def test_chat_samples_differ_and_repeat_with_a_seed(gpt):
    def samples():
        request = {"model": CHAT, "n": 3, "seed": 1, "temperature": 1.5, "max_tokens": 10}
        reply = gpt.chat.completions.create(**request, messages=user("Name a few animals."))
        return [choice.message.content for choice in reply.choices]

    first = samples()
    assert len(set(first)) == 3
    assert samples() == first


def test_chat_parses_into_a_type(gpt):
    request = {**CHAT_OPTIONS, "messages": user("Plan a trip."), "response_format": Trip}
    trip = gpt.chat.completions.parse(**request).choices[0].message.parsed
    assert isinstance(trip, Trip)
    with gpt.chat.completions.stream(**request) as stream:
        assert stream.get_final_completion().choices[0].message.parsed == trip


def test_chat_tool_round_trip(gpt):
    request = {**CHAT_OPTIONS, "tools": [openai.pydantic_function_tool(Weather)]}
    messages = user(WEATHER_QUESTION)
    forced = {"messages": messages, "tool_choice": "required", "parallel_tool_calls": False}
    choice = gpt.chat.completions.parse(**request, **forced).choices[0]
    assert choice.finish_reason == "tool_calls"
    (call,) = choice.message.tool_calls
    assert isinstance(call.function.parsed_arguments, Weather)
    with gpt.chat.completions.stream(**request, **forced) as stream:
        (streamed,) = stream.get_final_completion().choices[0].message.tool_calls
    assert streamed.function.arguments == call.function.arguments
    assert streamed.id != call.id

    def answer_to(text):
        result = {"role": "tool", "tool_call_id": call.id, "content": text}
        history = [*messages, choice.message, result]
        reply = gpt.chat.completions.create(**request, messages=history, tool_choice="none")
        return reply.choices[0].message.content

    assert_answers_follow_results(answer_to)


def test_chat_sees_and_hears(gpt):
    def ask(*parts):
        content = [*parts, {"type": "text", "text": "what is it?"}]
        return gpt.chat.completions.create(
            model=GEMMA, messages=user(content), max_tokens=8, temperature=0, logprobs=True
        )

    def picture(name):
        url = f"data:image/png;base64,{base64_of(name)}"
        return {"type": "image_url", "image_url": {"url": url}}

    clip = {"type": "input_audio", "input_audio": {"data": base64_of("clip.wav"), "format": "wav"}}
    replies = [ask(), ask(clip), ask(picture("frame-0.png")), ask(picture("frame-1.png"))]
    counts = [reply.usage.prompt_tokens for reply in replies]
    assert counts[0] < counts[1] < counts[2] == counts[3]
    assert len({reply.choices[0].logprobs.model_dump_json() for reply in replies}) == 4


def test_completions_whole_streamed_and_scored(gpt):
    request = {"model": CHAT, "prompt": "The capital of France is", "temperature": 0, "stop": "."}
    whole = gpt.completions.create(**request).choices[0]
    assert "Paris" in whole.text
    # The package's types leave no room for the nulls that OpenAI itself sends on this route.
    with openai.OpenAI(base_url=gpt.base_url, api_key=gpt.api_key) as lenient:
        chunks = lenient.completions.create(**request, stream=True)
        assert "".join(chunk.choices[0].text for chunk in chunks) == whole.text
        prompts = [f"The capital of France is {city}" for city in ("Paris", "Rome")]
        scored = lenient.completions.create(
            model=CHAT, prompt=prompts, echo=True, max_tokens=0, logprobs=1
        )
    assert [choice.text for choice in scored.choices] == prompts
    paris, rome = (choice.logprobs.token_logprobs for choice in scored.choices)
    assert paris[0] is None
    assert paris[-1] > rome[-1]


def test_responses_whole_streamed_and_continued(gpt):
    whole = gpt.responses.create(**RESPONSE_OPTIONS, input=QUESTION)
    chat = gpt.chat.completions.create(**CHAT_OPTIONS, messages=user(QUESTION))
    assert whole.output_text == chat.choices[0].message.content

    with gpt.responses.stream(**RESPONSE_OPTIONS, input=QUESTION) as stream:
        deltas = [event.delta for event in stream if event.type == "response.output_text.delta"]
        assert "".join(deltas) == stream.get_final_response().output_text == whole.output_text

    more = user("And of Italy?")
    stored = gpt.responses.create(**RESPONSE_OPTIONS, previous_response_id=whole.id, input=more)
    resent = gpt.responses.create(**RESPONSE_OPTIONS, input=[*user(QUESTION), *whole.output, *more])
    assert "Rome" in stored.output_text
    assert stored.output_text == resent.output_text


def test_responses_parse_into_a_type(gpt):
    request = {**RESPONSE_OPTIONS, "input": "Plan a trip.", "text_format": Trip}
    trip = gpt.responses.parse(**request).output_parsed
    assert isinstance(trip, Trip)
    with gpt.responses.stream(**request) as stream:
        assert stream.get_final_response().output_parsed == trip


def test_responses_tool_round_trip(gpt):
    tool = {"type": "function", **openai.pydantic_function_tool(Weather)["function"]}
    request = {**RESPONSE_OPTIONS, "tools": [tool], "parallel_tool_calls": False}
    items = user(WEATHER_QUESTION)
    (call,) = gpt.responses.create(**request, input=items, tool_choice="required").output
    Weather.model_validate_json(call.arguments)
    with gpt.responses.stream(**request, input=items, tool_choice="required") as stream:
        kind = "response.function_call_arguments.delta"
        assert "".join(event.delta for event in stream if event.type == kind) == call.arguments

    def answer_to(text):
        result = {"type": "function_call_output", "call_id": call.call_id, "output": text}
        history = [*items, call, result]
        return gpt.responses.create(**request, input=history, tool_choice="none").output_text

    assert_answers_follow_results(answer_to)


def test_responses_see(gpt):
    def input_tokens(*parts):
        content = [*parts, {"type": "input_text", "text": "what is it?"}]
        response = gpt.responses.create(model=GEMMA, input=user(content), max_output_tokens=2)
        return response.usage.input_tokens

    url = f"data:image/png;base64,{base64_of('wide.png')}"
    assert input_tokens({"type": "input_image", "image_url": url}) > input_tokens() + 200


def test_embeddings(gpt):
    texts = ["A cat sleeps.", "A kitten is napping.", "Interest rates rose."]
    # Left to itself the package asks for base64, and decodes that after its types were checked.
    with openai.OpenAI(base_url=gpt.base_url, api_key=gpt.api_key) as lenient:
        decoded = lenient.embeddings.create(model=EMBEDDER, input=texts)
    floats = gpt.embeddings.create(model=EMBEDDER, input=texts, encoding_format="float")
    cat, kitten, rates = (entry.embedding for entry in decoded.data)
    assert floats.data[0].embedding == pytest.approx(cat, abs=1e-7)
    assert len(cat) == 384
    assert math.hypot(*cat) == pytest.approx(1, abs=1e-5)
    assert math.dist(cat, kitten) < math.dist(cat, rates)


def test_rerank_and_tokens_through_the_same_client(gpt, url):
    documents = ["Bread is baked.", "Paris is the capital of France.", "Oslo is cold."]
    body = {"model": RERANKER, "query": QUESTION, "documents": documents, "top_n": 1}
    (best,) = gpt.post("/rerank", body=body, cast_to=object)["results"]
    assert (best["index"], best["document"]["text"]) == (1, documents[1])

    def post(path, **fields):
        return gpt.post(url + path, body={"model": CHAT, **fields}, cast_to=object)

    prompt = post("/apply-template", messages=user(QUESTION))["prompt"]
    tokens = post("/tokenize", content=prompt)["tokens"]
    assert post("/detokenize", tokens=tokens)["content"] == prompt
    reply = gpt.chat.completions.create(model=CHAT, messages=user(QUESTION), max_tokens=1)
    assert reply.usage.prompt_tokens == len(tokens)


def test_images_whole_and_streamed(gpt):
    request = {"model": PAINTER, "prompt": "a mill", "size": "64x32", "extra_body": {"seed": 1}}
    (whole,) = gpt.images.generate(**request).data
    picture = Image.open(io.BytesIO(base64.b64decode(whole.b64_json)))
    assert (picture.format, picture.size) == ("PNG", (64, 32))

    *previews, last = gpt.images.generate(**request, stream=True, partial_images=2)
    assert [preview.partial_image_index for preview in previews] == [0, 1]
    assert last.b64_json == whole.b64_json


def test_transcription_whole_and_streamed(gpt):
    request = {"model": GEMMA, "file": MEDIA / "clip.wav", "language": "en", "prompt": "a mill"}
    create = gpt.audio.transcriptions.create
    text = create(**request).text
    assert text
    assert create(**request, response_format="text") == text
    assert create(**request, response_format="verbose_json").duration == pytest.approx(1.2, abs=0.1)
    *deltas, done = create(**request, stream=True)
    assert "".join(event.delta for event in deltas) == done.text == text


def test_json_mode(gpt, url):
    # Left alone, so small a model rambles on; this has it close the object as soon as it may.
    (brace,) = gpt.post(f"{url}/tokenize", body={"content": "}"}, cast_to=object)["tokens"]
    reply = gpt.chat.completions.create(
        **CHAT_OPTIONS,
        messages=user(QUESTION),
        response_format={"type": "json_object"},
        logit_bias={str(brace): 100},
    )
    assert isinstance(json.loads(reply.choices[0].message.content), dict)
