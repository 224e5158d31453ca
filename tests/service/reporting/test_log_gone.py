"""An export says which part of its range has been dropped from the log."""

import json

import httpx
import pytest
from click.testing import CliRunner

from loadtest.servers import wait_until
from service.cli import main
from service.reporting import decision_log
from service.store.format.keys import Keys, key_of
from tests.service.calls import choose, choose_many, log

GONE_BEFORE = "2027-01-01T00:00:00.001Z"


def gone_before(staged, name, **query):
    reply = staged.api.get(f"/experiments/{name}/decisions", params=query).raise_for_status()
    return reply.headers.get("manyarms-gone-before")


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)))


@pytest.fixture
def trimmed(staged):
    """One decision made at midnight, which is gone, and one made at 01:00."""
    name = staged.create(reward={"window": 1}, retention="90m")
    choose(staged.api, name)
    staged.wait(3600)
    choose(staged.api, name)
    assert gone_before(staged, name) is None
    staged.wait(3600)
    wait_until(lambda: len(log(staged.api, name)) == 1, "the log to be trimmed")
    return name


def test_a_header_says_where_the_missing_part_ends(staged, trimmed, tmp_path):
    for _ in range(2):
        assert gone_before(staged, trimmed) == GONE_BEFORE
        assert gone_before(staged, trimmed, since="2027-01-01", format="csv") == GONE_BEFORE
        assert gone_before(staged, trimmed, until="2026-06-01") == "2026-06-01T00:00:00.000Z"
        assert gone_before(staged, trimmed, since=GONE_BEFORE) is None
        run("backup", tmp_path / "file", "--redis-url", staged.redis.url)
        restored = run("restore", tmp_path / "file", "--replace", "--redis-url", staged.redis.url)
        assert restored.exit_code == 0, restored.output

    # Format 1 did not note when the last dropped decision was made.
    staged.redis.client.hdel(Keys(key_of(trimmed)).meta, "kept_since")
    assert gone_before(staged, trimmed) == "2027-01-01T01:00:00.000Z"
    assert gone_before(staged, trimmed, since="2027-01-01T01:00:01") is None


def test_the_command_warns_apart_from_its_rows(staged, trimmed, tmp_path):
    piped = run("export", trimmed, "--url", staged.url)
    assert list(map(json.loads, piped.stdout.splitlines())) == log(staged.api, trimmed)
    assert (piped.exit_code, f"before {GONE_BEFORE} are gone" in piped.stderr) == (0, True)
    saved = run("export", trimmed, "--url", staged.url, "-o", tmp_path / "log", "--json")
    assert json.loads(saved.stdout)["gone_before"] == GONE_BEFORE
    assert run("export", trimmed, "--url", staged.url, "--since", GONE_BEFORE).stderr == ""


def test_an_export_that_is_overtaken_fails_rather_than_skip(staged, monkeypatch, tmp_path):
    open_ = decision_log.DecisionLog.open

    async def then_trimmed(self):
        gone = await open_(self)
        chunks = (await self._read(0, 2)).chunks
        await self._store.trim_log(self._keys, self._epoch, chunks)
        return gone

    choose_many(staged.api, name := staged.create(), 500)
    monkeypatch.setattr(decision_log, "_CHUNKS_AT_ONCE", 1)
    monkeypatch.setattr(decision_log.DecisionLog, "open", then_trimmed)
    with pytest.raises(httpx.RemoteProtocolError):
        log(staged.api, name)
    saved = run("export", name, "--url", staged.url, "-o", tmp_path / "log")
    assert (saved.exit_code, "cut off" in saved.stderr, list(tmp_path.iterdir())) == (3, True, [])
