"""One `quern serve` on loopback, so that a cluster has the very routes, limits and guards."""

import asyncio
import subprocess
from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple

import aiohttp
from yarl import URL

from quern.__main__ import PROGRAM

Headers = list[tuple[str, str]]

# These describe one connection, and not the message.
_OF_ONE_HOP = {
    "connection",
    "content-length",
    "expect",
    "keep-alive",
    "te",
    "transfer-encoding",
    "upgrade",
}
# Runs a program that ends when its input does, as it will however this process dies.
_TIED_TO_INPUT = 'exec 3<&0; (read _ <&3; kill $$) >/dev/null 2>&1 & exec "$@"'


class Request(NamedTuple):
    method: str
    target: str
    headers: Headers
    body: bytes


class Head(NamedTuple):
    status: int
    headers: Headers


def _end_to_end(headers: Headers) -> Headers:
    return [(name, value) for name, value in headers if name.lower() not in _OF_ONE_HOP]


class Replica:
    async def __init__(self, arguments: Sequence[str]) -> None:  # type: ignore[misc]
        command = ["sh", "-c", _TIED_TO_INPUT, "sh", str(PROGRAM), "serve", *arguments]
        self._process = subprocess.Popen(
            [*command, "--host", "127.0.0.1", "--port", "0"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        assert self._process.stdout is not None
        line = await asyncio.to_thread(self._process.stdout.readline)
        self._url = line.removeprefix("listening on ").strip()
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(total=None),
            skip_auto_headers=["Content-Type"],
        )
        while not await self._is_serving():
            if self._process.poll() is not None:
                raise RuntimeError(
                    f"`quern serve` ended with {self._process.returncode}: its log says why"
                )
            await asyncio.sleep(0.1)

    async def _is_serving(self) -> bool:
        try:
            async with self._session.get(f"{self._url}/health") as response:
                return bool(response.ok)
        except aiohttp.ClientError:
            return False

    async def check_health(self) -> None:
        if not await self._is_serving():
            raise RuntimeError("`quern serve` has ended, or its models have failed")

    async def forward(self, request: Request) -> AsyncIterator[Head | bytes]:
        """Gives the head, and then the body as it comes. Cancelling it cancels the request."""
        url = URL(self._url + request.target, encoded=True)
        async with self._session.request(
            request.method,
            url,
            headers=_end_to_end(request.headers),
            data=request.body or None,
            allow_redirects=False,
        ) as response:
            yield Head(response.status, _end_to_end(list(response.headers.items())))
            async for piece in response.content.iter_any():
                yield piece

    async def __del__(self) -> None:
        await self._session.close()
        self._process.terminate()
        await asyncio.to_thread(self._process.communicate)
