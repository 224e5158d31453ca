import asyncio
import inspect
import socket

import httpx
import pytest

from manyarms_client import AsyncClient, Client


class Network(httpx.BaseTransport, httpx.AsyncBaseTransport):
    """The real connection, but it can be `down`, or lose the next answers after they were given."""

    def __init__(self):
        self.real = httpx.HTTPTransport(verify=False)
        self.requests = []
        self.down = False
        self.answers_to_lose = 0

    def handle_request(self, request):
        self.requests.append(request)
        if self.down:
            raise httpx.ConnectError("down")
        response = self.real.handle_request(request)
        content = response.read()
        if self.answers_to_lose:
            self.answers_to_lose -= 1
            raise httpx.ReadError("lost")
        return httpx.Response(response.status_code, headers=response.headers, content=content)

    async def handle_async_request(self, request):
        return self.handle_request(request)


class Awaited:
    """Calls an AsyncClient as if it were a Client, so that each test covers both."""

    def __init__(self, runner, client):
        self.runner, self.client = runner, client

    def __getattr__(self, name):
        attribute = getattr(self.client, "aclose" if name == "close" else name)

        async def call(*args, **kwargs):
            result = attribute(*args, **kwargs)
            if inspect.isasyncgen(result):
                return [each async for each in result]
            return await result if inspect.isawaitable(result) else result

        if not callable(attribute):
            return attribute
        return lambda *args, **kwargs: self.runner.run(call(*args, **kwargs))


@pytest.fixture
def network(cleanup):
    network = Network()
    cleanup.callback(network.real.close)
    return network


@pytest.fixture(params=["blocking", "asyncio"])
def new_client(request, cleanup, network, monkeypatch):
    monkeypatch.delenv("MANYARMS_KEY", raising=False)

    def create(url, **options):
        options = {"timeout": 30, "http_options": {"transport": network}, **options}
        if request.param == "blocking":
            client = Client(url, **options)
        else:
            client = Awaited(cleanup.enter_context(asyncio.Runner()), AsyncClient(url, **options))
        cleanup.callback(client.close)
        return client

    return create


@pytest.fixture
def client(new_client, service):
    return new_client(service.url)


@pytest.fixture
def silent_url(cleanup):
    """Takes connections and never answers."""
    listener = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
    return f"http://127.0.0.1:{listener.getsockname()[1]}"
