"""A Redis that would lose data, or a URL that cannot work, is refused with the fix named."""

import asyncio

import pytest

from loadtest.servers import HOST, free_port
from service.domain.errors import Unavailable, UnsupportedStore
from service.settings import Settings
from service.store.preflight import check_redis


def check(url, **settings):
    asyncio.run(check_redis(Settings(redis_url=url, **settings)))


@pytest.mark.parametrize(
    ("config", "fix"),
    [
        ({"appendonly": "no"}, "appendonly yes"),
        ({"maxmemory_policy": "allkeys-lru"}, "maxmemory-policy noeviction"),
        ({"maxmemory_policy": "volatile-ttl"}, "maxmemory-policy noeviction"),
    ],
)
def test_an_unsafe_redis_is_refused_unless_the_operator_opts_in(start_redis, config, fix):
    url = start_redis(**config).url
    with pytest.raises(UnsupportedStore, match=f"{fix}.*--allow-unsafe-redis"):
        check(url)
    check(url, allow_unsafe_redis=True)


def test_a_replica_is_refused(start_redis):
    replica = start_redis(replicaof=f"{HOST} {start_redis().port}")
    with pytest.raises(UnsupportedStore, match="address of its primary"):
        check(replica.url, allow_unsafe_redis=True)


@pytest.mark.parametrize(
    ("rules", "words"),
    [
        ("~* +@all -xtrim -wait", r"\+xtrim \+wait`"),
        ("~* +@all -eval", r"\+eval`"),
        ("~other:* +@all", r"~manyarms:\*"),
        ("~* +@all -info", "'info'"),
    ],
)
def test_a_user_with_too_few_rights_is_told_which(start_redis, rules, words):
    redis = start_redis(user=f"app on >word {rules}")
    with pytest.raises((UnsupportedStore, Unavailable), match=words):
        check(f"redis://app:word@{HOST}:{redis.port}")


def test_a_password_is_decoded_and_a_wrong_one_is_named(start_redis):
    port = start_redis(requirepass="a,b@c/d").port
    check(f"redis://:a%2Cb%40c%2Fd@{HOST}:{port}/3")
    with pytest.raises(Unavailable, match="password"):
        check(f"redis://:wrong@{HOST}:{port}")


def test_several_addresses_must_be_a_clusters(start_redis):
    with pytest.raises(Unavailable, match="cluster support disabled"):
        check(f"{start_redis().url},{HOST}:{start_redis().port}")


def test_a_sentinel_names_only_the_services_that_it_knows(start_redis):
    primary = start_redis()
    sentinel = start_redis(sentinel=[f"monitor main {HOST} {primary.port} 1"])
    with pytest.raises(Unavailable, match="No such master"):
        check(f"redis+sentinel://{HOST}:{sentinel.port}/other")
    with pytest.raises(UnsupportedStore, match=r"redis\+sentinel://"):
        check(sentinel.url)


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("http://{}", "redis://"),
        ("{}", "redis://"),
        ("redis+sentinel://{}", "name the service"),
        ("redis://user:hidden/word@{}", "percent-encode"),
        ("redis://{}?colour=red", "colour"),
        ("redis://{}/first", "database"),
    ],
)
def test_a_bad_url_is_refused(url, words):
    with pytest.raises(UnsupportedStore, match=words) as refusal:
        check(url.format(f"{HOST}:{free_port()}"))
    assert "hidden" not in str(refusal.value)
