import json
import time
import urllib.request

import openai
import psutil
import pytest
import quern.ray
from ray import serve

CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
KEY = "the-tests-own-key"
URL = "http://127.0.0.1:8000"


@pytest.fixture(scope="module")
def client():
    flags = ["--api-key", KEY, "--context", "2048", "--streams", "4"]
    serve.start(proxy_location="HeadOnly")
    serve.run(quern.ray.application(CHAT, EMBEDDER, arguments=flags, max_body=1_000_000))
    with openai.OpenAI(base_url=f"{URL}/v1", api_key=KEY, max_retries=0) as made:
        yield made
    serve.shutdown()
    assert eventually(lambda: not servers())


def eventually(holds):
    deadline = time.monotonic() + 90
    while not holds() and time.monotonic() < deadline:
        time.sleep(0.2)
    return holds()


def servers():
    return [
        each
        for each in psutil.process_iter(["name", "status"])
        if each.info["name"] == "quern" and each.info["status"] != psutil.STATUS_ZOMBIE
    ]


def running_jobs():
    def of(server):
        port = next(each.laddr.port for each in server.net_connections() if each.status == "LISTEN")
        request = urllib.request.Request(
            f"http://127.0.0.1:{port}/status", headers={"x-api-key": KEY}
        )
        return json.load(urllib.request.urlopen(request))["models"][0]["running"]

    return sum(map(of, servers()))


def ask(client, messages, **options):
    return client.chat.completions.create(
        model=CHAT, messages=messages, temperature=0, max_tokens=12, **options
    )


def user(content):
    return [{"role": "user", "content": content}]


def test_it_is_the_same_api_with_the_same_guards(client):
    question = user("What is the capital of France?")
    whole = ask(client, question).choices[0].message.content
    pieces = [chunk.choices[0].delta.content or "" for chunk in ask(client, question, stream=True)]
    assert "Paris" in whole and "".join(pieces) == whole
    assert len(client.embeddings.create(model=EMBEDDER, input="a").data[0].embedding) == 384
    assert client.models.retrieve(CHAT).id == CHAT
    with pytest.raises(openai.AuthenticationError):
        ask(client.with_options(api_key="another"), question)
    with pytest.raises(openai.PermissionDeniedError):
        ask(client, question, extra_headers={"Origin": "http://elsewhere.test"})
    with pytest.raises(openai.BadRequestError, match="role"):
        ask(client, [{"role": "human"}])
    with pytest.raises(openai.APIStatusError, match="413"):
        ask(client, user("a" * 1_000_001))


def test_conversations_spread_out_and_return_to_their_cache(client):
    before = [server.cpu_times().user for server in servers()]
    for number in range(16):
        messages = user(f"{number} is my number. Name a colour.")
        first = ask(client, messages)
        second = ask(client, [*messages, first.choices[0].message, *user("Another?")])
        assert second.usage.prompt_tokens_details.cached_tokens >= first.usage.prompt_tokens
    spent = [
        server.cpu_times().user - start for server, start in zip(servers(), before, strict=True)
    ]
    assert len(spent) == 2 and min(spent) > 0.2


@pytest.mark.parametrize("streamed", [False, True])
def test_a_stored_response_is_found_again(client, streamed):
    options = {"model": CHAT, "max_output_tokens": 16}
    for number in range(5):
        first = client.responses.create(input=f"Say {number}.", stream=streamed, **options)
        id = list(first)[-1].response.id if streamed else first.id
        assert client.responses.create(
            input="Again.", previous_response_id=id, **options
        ).output_text


def test_a_client_that_leaves_cancels_its_request(client):
    options = {"max_tokens": 2000, "stream": True, "extra_body": {"ignore_eos": True}}
    with client.completions.create(model=CHAT, prompt="1, 2, 3,", **options) as stream:
        next(stream)
        assert running_jobs() == 1
    left = time.monotonic()
    assert eventually(lambda: running_jobs() == 0) and time.monotonic() - left < 10


@pytest.mark.parametrize("lost", ["the replica", "its server"])
def test_it_answers_again_after_a_loss(client, lost):
    victim = servers()[0]
    (victim.parent() if lost == "the replica" else victim).kill()
    for number in range(6):
        answer = ask(client, user(f"Question {number}: what is the capital of France?"))
        assert "Paris" in answer.choices[0].message.content
    assert eventually(lambda: len(servers()) == 2 and victim not in servers())
    states = lambda: serve.status().applications["default"].deployments["Replica"].replica_states  # noqa: E731
    assert eventually(lambda: states() == {"RUNNING": 2})
