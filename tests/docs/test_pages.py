"""Runs the manual. Each page's fenced blocks run in order, against a service with no experiments.

The word after a block's language says how:

    ```sh                 run by bash; variables and the folder carry over to the next block
    ```sh fails           must exit with an error
    ```sh manual          runs for long, or needs outside data or tools: only checked to parse,
                          with its `manyarms` options, `make` targets and Python modules
    ```python             run; a page's blocks share their names
    ```python manual      only compiled
    ```yaml file=a.yaml   saved under that name, in any language
    ```json, ```yaml      must parse
    ```text               sample output; not checked
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sysconfig
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import groupby, takewhile
from pathlib import Path

import click
import httpx
import pytest
import yaml
from markdown_it import MarkdownIt

from loadtest.servers import RedisServer, Service, clean_environment
from service.cli import COMMANDS, main
from service.cli.remote import experiment_path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "client/README.md", *sorted(ROOT.glob("docs/**/*.md"))]
DOCUMENTED_URL = "http://127.0.0.1:8000"
SHELLS = ("sh", "bash", "shell")
PRELUDE = """
set -euo pipefail -a
curl() {
  case " $* " in
    *" --fail"*) command curl -sS "$@" ;;
    *) command curl -sS --fail "$@" ;;
  esac
}
"""

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


@dataclass(frozen=True)
class Block:
    place: str
    language: str
    mode: str
    text: str


def tokens_of(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def blocks_of(page):
    for token in tokens_of(page):
        if token.type in ("fence", "code_block"):
            language, _, mode = token.info.strip().partition(" ")
            place = f"{page.relative_to(ROOT)}:{token.map[0] + 1}"
            assert language, f"{place}: fence this block and name its language, or `text`"
            assert re.fullmatch(r"|fails|manual|file=\S+", mode), f"{place}: unknown mode {mode}"
            yield Block(place, "sh" if language in SHELLS else language, mode, token.content)


@pytest.fixture(scope="module")
def docs_service(redis_on_path):
    with RedisServer(redis_on_path) as redis, Service(redis.url) as service:
        yield service


@pytest.fixture
def url(docs_service, tmp_path, monkeypatch):
    """An empty service, and a scratch folder and environment that lead nowhere else."""
    with httpx.Client(base_url=docs_service.url, trust_env=False) as api:
        for experiment in api.get("/experiments").json()["experiments"]:
            api.delete(experiment_path(experiment["name"])).raise_for_status()
    shutil.copytree(ROOT / "examples", tmp_path / "work/examples")
    monkeypatch.chdir(tmp_path / "work")
    for name in os.environ.keys() - clean_environment().keys():
        monkeypatch.delenv(name)
    monkeypatch.setenv("MANYARMS_URL", docs_service.url)
    monkeypatch.setenv("MANYARMS_REDIS_URL", docs_service.env["MANYARMS_REDIS_URL"])
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "user-data"))
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    return docs_service.url


def run_shell(block, text, state):
    save = f'{{ export -p; declare -f; printf "cd %q" "$PWD"; }} > {shlex.quote(str(state))}'
    script = f"{state.read_text()}\n{PRELUDE}\n{text}\n{save}"
    done = subprocess.run(
        ["bash", "-c", script],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert bool(done.returncode) == (block.mode == "fails"), (
        f"{block.place} exited with {done.returncode}:\n{text}\n{done.stdout}\n{done.stderr}"
    )


@each_page
def test_its_commands_run(page, url, tmp_path):
    state, names = tmp_path / "shell-state", {"__name__": "__main__"}
    state.touch()
    for block in blocks_of(page):
        text = block.text.replace(DOCUMENTED_URL, url)
        if block.mode.startswith("file="):
            Path(block.mode.removeprefix("file=")).write_text(text)
        elif block.mode != "manual" and block.language in ("sh", "python"):
            stray = re.search(r"localhost|127\.0\.0\.1", block.text.replace(DOCUMENTED_URL, ""))
            assert not stray, f"{block.place}: write {DOCUMENTED_URL}, or mark the block `manual`"
            if block.language == "sh":
                run_shell(block, text, state)
            else:
                exec(compile(text, block.place, "exec"), names)


def commands_in(script):
    """Each simple command's words, without its variable assignments and redirections."""
    script = re.sub(r"<<-?\s*['\"]?(\w+)['\"]?(.*\n)(?s:.*?)^\1$", r"\2", script, flags=re.M)
    script = re.sub(r"(^|\s)#.*", "", script.replace("\\\n", " "))
    lexer = shlex.shlex(script, posix=True, punctuation_chars="();&|\n")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t", True, ""
    for is_operator, group in groupby(lexer, lambda word: word and not word.strip("();&|\n")):
        words = list(takewhile(lambda word: not re.match(r"\d?[<>]", word), group))
        while words and re.match(r"\w+=|(do|then|time|exec)$", words[0]):
            words.pop(0)
        if words and not is_operator:
            yield [Path(words[0]).name, *words[1:]]


def check_command(program, *arguments):
    if program == "manyarms" and arguments and not arguments[0].startswith("-"):
        command, arguments = main, list(arguments)
        while isinstance(command, click.Group) and arguments and arguments[0][0] != "-":
            name = arguments.pop(0)
            command = command.get_command(click.Context(command), name)
            assert command, f"no command {name}"
        if "--help" not in arguments:
            command.make_context(name, arguments).close()
    elif program == "make":
        targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.M)
        assert {word for word in arguments if re.fullmatch(r"\w[\w-]*", word)} <= set(targets)
    elif program.startswith("python") and arguments[:1] == ("-m",):
        assert find_spec(arguments[1]), f"no module {arguments[1]}"
    for word in arguments:
        if re.fullmatch(r"(examples|client|deploy|scripts|tests)/[\w./-]+", word):
            assert (ROOT / word).exists(), f"no file {word}"


@pytest.fixture
def absent_files_allowed(monkeypatch):
    monkeypatch.setattr(click.Path, "convert", lambda kind, path, *_: kind.coerce_path_result(path))
    monkeypatch.setattr(click.File, "convert", lambda kind, path, *_: path)


@each_page
@pytest.mark.usefixtures("absent_files_allowed")
def test_its_other_blocks_parse(page):
    for block in blocks_of(page):
        try:
            if block.language == "json":
                json.loads(block.text)
            elif block.language == "yaml":
                list(yaml.safe_load_all(block.text))
            elif block.language == "python":
                compile(block.text, block.place, "exec")
            elif block.language == "sh" and block.mode == "manual":
                subprocess.run(["bash", "-n", "-c", block.text], check=True)
                for words in commands_in(block.text):
                    check_command(*words)
        except Exception as error:
            error.add_note(f"in the block at {block.place}")
            raise


@pytest.mark.usefixtures("absent_files_allowed")
@pytest.mark.parametrize(
    "script",
    [
        "manyarms server",
        "A=1 manyarms serve \\\n  --prot 80 &",
        "true # it's fine\nx=$(manyarms export banner --format xls > log)",
        "make nothing",
        "python -m loadtest.nothing",
        "node examples/nothing.mjs",
    ],
)
def test_a_wrong_manual_command_is_caught(script):
    with pytest.raises((AssertionError, click.UsageError)):
        [check_command(*words) for words in commands_in(script)]


def anchors_of(page):
    tokens = tokens_of(page)
    titles = [
        tokens[at + 1].content for at, each in enumerate(tokens) if each.type == "heading_open"
    ]
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@each_page
def test_its_links_resolve(page):
    for token in (child for parent in tokens_of(page) for child in parent.children or ()):
        link = token.attrGet("href") or token.attrGet("src")
        if link and "://" not in link:
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            assert target.exists(), link
            assert not anchor or anchor in anchors_of(target), link


def test_every_command_is_in_the_manual():
    page = (ROOT / "docs/reference/cli.md").read_text()
    assert [name for name in COMMANDS if f"`manyarms {name}" not in page] == []
