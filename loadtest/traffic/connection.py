"""One kept-alive HTTP connection. A general client would cost more than the service does."""

import asyncio
from collections.abc import Mapping
from typing import Any

from httptools import HttpParserError, HttpResponseParser
from httpx import URL, create_ssl_context
from pydantic_core import from_json, to_json

_ANSWER_SECONDS = 30


class NoAnswer(Exception):
    """No reply came, so the request may or may not have been carried out."""


class Connection:
    """Posts JSON, and reconnects when needed. The `on_` methods are the parser's callbacks."""

    def __init__(self, url: str, headers: Mapping[str, str]) -> None:
        self._url = URL(url)
        self._root = self._url.raw_path.rstrip(b"/")
        fields = {"Host": self._url.netloc.decode(), "Content-Type": "application/json", **headers}
        self._headers = "".join(f"{name}: {value}\r\n" for name, value in fields.items()).encode()
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None
        self._parts: list[bytes] = []
        self._complete = self._keep_alive = False

    async def post(self, path: str, body: object) -> tuple[int, Any]:
        """The status and the JSON of the answer."""
        content = to_json(body)
        head = b"POST %b%b HTTP/1.1\r\n%b" % (self._root, path.encode(), self._headers)
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                await self._exchange(
                    b"%bContent-Length: %d\r\n\r\n%b" % (head, len(content), content)
                )
            return self._parser.get_status_code(), from_json(b"".join(self._parts))
        except (OSError, HttpParserError, ValueError) as error:
            self.close()
            raise NoAnswer from error

    def close(self) -> None:
        if self._streams:
            self._streams[1].close()
            self._streams = None

    def on_body(self, body: bytes) -> None:
        self._parts.append(body)

    def on_message_complete(self) -> None:
        self._complete, self._keep_alive = True, self._parser.should_keep_alive()

    async def _exchange(self, request: bytes) -> None:
        if self._streams and self._streams[0].at_eof():
            self.close()
        reader, writer = self._streams = self._streams or await self._open()
        self._parts, self._complete = [], False
        writer.write(request)
        while not self._complete:
            if not (data := await reader.read(2**18)):
                raise ConnectionResetError
            self._parser.feed_data(data)
        if not self._keep_alive:
            self.close()

    async def _open(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        url, secure = self._url, self._url.scheme == "https"
        self._parser = HttpResponseParser(self)
        return await asyncio.open_connection(
            url.host,
            url.port or (443 if secure else 80),
            ssl=create_ssl_context() if secure else None,
        )
