"""The HTTP API on Ray Serve: one front that reads requests, before a replica for each device."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from typing import Any

import aiohttp
from ray import serve
from ray.exceptions import RayActorError
from ray.serve.config import RequestRouterConfig
from ray.serve.handle import DeploymentHandle
from starlette.requests import Request as HttpRequest
from starlette.responses import JSONResponse, Response, StreamingResponse

from quern.ray._conversations import Conversations
from quern.ray._placement import place
from quern.ray._replica import Replica, Request

_ROUTER = "ray.serve.experimental.consistent_hash_router.ConsistentHashRouter"
_REQUESTS_OF_A_REPLICA = 320  # the usual streams and queue of `quern serve`
_RETRY_SECONDS = 20.0  # for Ray to notice that a replica is lost


def _refusal(status: int, kind: str, message: str) -> Response:
    return JSONResponse({"type": "error", "error": {"type": kind, "message": message}}, status)


class Front:
    def __init__(self, replicas: DeploymentHandle[Any], max_body: int) -> None:
        self._replicas = replicas
        self._max_body = max_body
        self._conversations = Conversations()

    async def __call__(self, http: HttpRequest) -> Response:
        body = bytearray()
        async for piece in http.stream():
            body += piece
            if len(body) > self._max_body:
                return _refusal(
                    413,
                    "request_too_large",
                    f"the body is over the limit of {self._max_body} bytes",
                )
        target = (
            http.scope["raw_path"]
            .decode("latin-1")
            .removeprefix(http.scope["root_path"].rstrip("/"))
        )
        request = Request(http.method, target or "/", http.headers.items(), bytes(body))
        key = http.headers.get("x-session-id") or self._conversations.key_of(target, request.body)

        deadline = time.monotonic() + _RETRY_SECONDS
        while True:
            try:
                return await self._forward(request, key)
            except (RayActorError, aiohttp.ClientError):
                # Nothing has reached the client, so another replica may start afresh.
                if time.monotonic() > deadline:
                    return _refusal(503, "server_error", "a replica was lost: try again")
                await asyncio.sleep(0.2)

    async def _forward(self, request: Request, key: str | None) -> Response:
        reply = self._replicas.options(
            method_name="forward", stream=True, session_id=key or ""
        ).remote(request)
        head = await anext(reply)

        async def body() -> AsyncIterator[bytes]:
            start = b"" if key and request.target.endswith("/responses") else None
            try:
                async for piece in reply:
                    if key and start is not None:
                        start = None if self._conversations.remember(key, start + piece) else piece
                    yield piece
            finally:
                reply.cancel()

        return StreamingResponse(body(), head.status, dict(head.headers))


def application(
    *models: str,
    arguments: Sequence[str] = (),
    device: str = "auto",
    replicas: int | None = None,
    cpus: int | None = None,
    max_body: int = 64_000_000,
) -> serve.Application:
    """What `ray.serve.run` takes. `arguments` are more flags for each replica's `quern serve`."""
    if not models:
        raise TypeError("name at least one model")
    placement = place(replicas, cpus, device)
    flags = ["--device", device, "--threads", str(placement.cpus), "--max-body", str(max_body)]
    replica = serve.deployment(
        name="Replica",
        num_replicas=placement.replicas,
        ray_actor_options=placement.resources,
        max_ongoing_requests=_REQUESTS_OF_A_REPLICA,
        health_check_period_s=2,
        request_router_config=RequestRouterConfig(request_router_class=_ROUTER),
    )(Replica)
    front = serve.deployment(
        name="Front",
        ray_actor_options={"num_cpus": 0},
        max_ongoing_requests=_REQUESTS_OF_A_REPLICA * placement.replicas,
    )(Front)
    return front.bind(replica.bind([*models, *flags, *arguments]), max_body)
