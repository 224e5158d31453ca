import json
import logging
import sys
from contextlib import closing
from pathlib import Path

import pytest

from service.cli.commands.serve import command
from service.cli.setting_options import read_settings
from service.process import StartError
from service.process.listener import Listener
from service.process.logs import JsonFormatter
from service.settings import Settings


def test_an_option_wins_over_the_environment(monkeypatch):
    monkeypatch.setenv("MANYARMS_WORKERS", "3")
    monkeypatch.setenv("MANYARMS_ALLOW_UNSAFE_REDIS", "true")
    monkeypatch.setenv("MANYARMS_PORT", "1234")
    options = command.make_context("serve", ["--port", "0"]).params
    options.pop("example")
    settings = read_settings(**options)
    assert (settings.workers, settings.allow_unsafe_redis, settings.port) == (3, True, 0)


def test_a_log_level_may_be_in_capitals():
    assert Settings(log_level="DEBUG").log_level == "debug"


def test_the_port_variable_that_kubernetes_injects_is_ignored(monkeypatch):
    monkeypatch.setenv("MANYARMS_PORT", "tcp://127.0.0.1:80")
    assert Settings().port == 8000


def test_workers_read_the_masters_settings(monkeypatch):
    settings = Settings(
        api_keys="a, b", data_dir="/a b", wait_replicas=0, redis_memory="1GiB", port=0
    )
    for name, value in settings.as_environment().items():
        monkeypatch.setenv(name, value)
    assert Settings().model_dump() == settings.model_dump()


def test_every_setting_is_documented():
    page = (Path(__file__).parents[3] / "docs/operations/deploy.md").read_text()
    assert [
        name for name in Settings.model_fields if f"`MANYARMS_{name.upper()}`" not in page
    ] == []


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the workers share one socket")
def test_a_port_is_taken_even_before_a_worker_listens():
    with closing(Listener(Settings(host="localhost", port=0))) as first:
        assert first.url == f"http://127.0.0.1:{first.port}"
        with pytest.raises(StartError, match="already in use"):
            Listener(Settings(port=first.port))


def test_a_log_line_is_json_without_secrets():
    url = "redis+sentinel://user:p%40ss@one:1,two:2/main"
    formatter = JsonFormatter(Settings(redis_url=url, api_keys='k"ey,second', admin_keys="e"))
    error = ValueError("Bearer second")
    record = logging.makeLogRecord(
        {
            "msg": "two\nlines %s p@ss",
            "args": (url,),
            "levelname": "ERROR",
            "exc_info": (ValueError, error, None),
            "header": 'k"ey',
            "count": 3,
        }
    )
    text = formatter.format(record)
    line = json.loads(text)
    assert "\n" not in text
    assert line["message"] == "two\nlines redis+sentinel://user:***@one:1,two:2/main ***"
    assert line["exception"] == "ValueError: Bearer ***"
    assert (line["level"], line["header"], line["count"]) == ("error", "***", 3)
