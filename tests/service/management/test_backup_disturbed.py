"""A backup while experiments are deleted and reset, or Redis cannot write."""

import pytest
from click.testing import CliRunner

from loadtest.faults.operations import full_disk
from service.cli import main
from service.store.format.archive import records
from service.store.store import Store
from tests.service.calls import choose_many, log, ok, stats


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)))


@pytest.mark.parametrize("change", ["delete", "reset"])
def test_a_change_to_one_experiment_does_not_fail_the_backup_of_all(
    staged, tmp_path, monkeypatch, change
):
    api, names, reads = staged.api, [staged.create() for _ in range(3)], []
    for name in names:
        choose_many(api, name, 100)
    read_log = Store.read_log

    async def disturbed(store, *arguments):
        # The service runs in this process too, but with a clock of its own.
        if store._clock is None and not reads.append(1) and len(reads) == 2:
            if change == "delete":
                api.delete(f"/experiments/{names[1]}").raise_for_status()
            else:
                ok(api.post(f"/experiments/{names[1]}/reset"))
                choose_many(api, names[1], 7)
        return await read_log(store, *arguments)

    monkeypatch.setattr(Store, "read_log", disturbed)
    saved = run("backup", tmp_path / "file", "--redis-url", staged.redis.url)
    assert saved.exit_code == 0, saved.output
    expected = dict.fromkeys(names, 100) | {names[1]: 7}
    if change == "delete":
        del expected[names[1]]
    heads = [content[0] for kind, content in records(tmp_path / "file") if kind == "experiment"]
    assert heads == list(expected)
    restored = run("restore", tmp_path / "file", "--replace", "--redis-url", staged.redis.url)
    assert restored.exit_code == 0, restored.output
    assert {name: stats(api, name)["decisions"] for name in heads} == expected
    assert {name: len(log(api, name)) for name in heads} == expected


@pytest.mark.parametrize("sync", ["always", "everysec"])
def test_a_backup_needs_no_write(staged, start_redis, tmp_path, sync):
    """Under the first, a write would end Redis. Under the second, it refuses them."""
    choose_many(staged.api, staged.create(), 1000)
    redis = start_redis(appendfsync=sync)
    run("backup", tmp_path / "first", "--redis-url", staged.redis.url)
    run("restore", tmp_path / "first", "--redis-url", redis.url)
    with full_disk(redis.folder, redis.pid):
        if sync == "everysec":
            redis.client.set("too", "much")
        saved = run("backup", tmp_path / "second", "--redis-url", redis.url)
    assert (saved.exit_code, "1,000" in saved.output, redis.alive) == (0, True, True), saved.output
