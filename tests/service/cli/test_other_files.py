"""A file that is not what a command reads gets a message that says what it is."""

import bz2
import gzip
import io
import lzma
import random
import tarfile
import zipfile
from pathlib import Path

import pytest

from service.files.tables.table import open_table
from service.files.tables.text import FileError

TABLE = b"arm,probability,reward\nred,1,1\n"
NOISE = random.Random(0).randbytes(20_000)


def zipped(members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def tarred():
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("log.csv"))
    return file.getvalue()


XLSX = zipped({"[Content_Types].xml": NOISE, "xl/workbook.xml": ""})
ODS = zipped({"mimetype": "application/vnd.oasis.opendocument.spreadsheet"})
KINDS = [
    (XLSX, r"Excel workbook \(xlsx\); save it as CSV"),
    (gzip.compress(XLSX), "Excel workbook"),
    (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(504), r"Excel workbook \(xls\).*save it as CSV"),
    (ODS, "OpenDocument spreadsheet .*save it as CSV"),
    (zipped({"Data/a.jpg": NOISE, "Index/Document.iwa": ""}), "Numbers .*export the table as CSV"),
    (zipped({"word/document.xml": ""}), "Word document"),
    (zipped({"log.csv": TABLE}), "zip archive; unpack it"),
    (b"PAR1\x15\x04" + NOISE, "Parquet file; export the table"),
    (b"%PDF-1.7\n1 0 obj\n", "PDF document"),
    (rb"{\rtf1\ansi arm,reward}", "rich text"),
    (b'\xef\xbb\xbf<html xmlns:x="urn:schemas-microsoft-com:office:excel">', "HTML or XML"),
    (gzip.compress(gzip.compress(TABLE)), "gzip archive; unpack it"),
    (bz2.compress(TABLE), "bzip2 archive"),
    (lzma.compress(TABLE), "xz archive"),
    (tarred(), "tar archive"),
    (NOISE, "binary file, not text; give CSV"),
    (TABLE.decode().encode("utf-16"), "--encoding utf-16"),
    ((Path(__file__).parents[1] / "format_1/backup").read_bytes(), "manyarms restore"),
]


@pytest.mark.parametrize(("content", "message"), KINDS, ids=[message for _, message in KINDS])
def test_it_is_known_by_its_content(tmp_path, content, message):
    (path := tmp_path / "log.csv").write_bytes(content)
    with pytest.raises(FileError, match=message), open_table(path):
        pass


@pytest.mark.parametrize("first", ["PK", "PAR1", "BZh9", "%PDF", "<b>", "Obj", "7z"])
def test_a_table_that_begins_like_one_is_read(tmp_path, first):
    (path := tmp_path / "log.xlsx").write_bytes(gzip.compress(f"{first},arm\n1,red\n".encode()))
    with open_table(path) as table:
        assert [row.text("arm") for row in table] == ["red"]


@pytest.mark.parametrize(
    "command",
    [
        "evaluate",
        "import {experiment}",
        "apply",
        "simulate table",
        "simulate live",
        "simulate context table --label arm",
        "simulate suite --upworthy",
        "loadtest headlines --file",
    ],
)
def test_every_command_says_so(cli, service, new_experiment, tmp_path, command):
    (tmp_path / "results.xlsx").write_bytes(XLSX)
    words = command.format(experiment=new_experiment()).split()
    fix = "YAML or JSON" if command == "apply" else "save it as CSV"
    for file, stdin in [("results.xlsx", None), ("-", XLSX)]:
        refusal = cli(*words, file, url=service.url, stdin=stdin, code=1).stderr
        assert "this is an Excel workbook" in refusal
        assert fix in refusal


def test_a_missing_workbook_is_not_taken_for_an_experiment(cli):
    assert "does not exist" in cli("evaluate", "results.xlsx", code=2).stderr


def test_a_line_above_json_lines_is_not_taken_for_a_header(cli):
    text = '// exported today\n{"arm": "red", "probability": 1, "reward": 1}\n'
    assert "line 1: not valid JSON" in cli("evaluate", "-", stdin=text, code=1).stderr


def test_a_warehouses_null_is_no_context(cli):
    table = "arm,probability,reward,context,eligible\nred,1,1,\\N,NULL\n"
    assert cli("evaluate", "-", "--json", stdin=table).json["decisions"] == 1


@pytest.mark.parametrize("command", ["table --ignore day", "context table --label day"])
def test_a_row_of_totals_is_not_simulated(cli, command):
    table = "day,red,green\nMon,1,0.5\nTue,2,0.25\nMon,4,0.5\n"
    words = ["simulate", *command.split(), "-", "--runs", "2", "-p", "uniform"]
    cli(*words, stdin=table + "Tue,7,2\n")
    refusal = cli(*words, stdin=table + "Summe,7,1.25\n", code=1).stderr
    assert "line 5: this row is the total" in refusal


def test_restore_says_what_a_file_is(cli, tmp_path):
    (tmp_path / "results.xlsx").write_bytes(XLSX)
    assert "is an Excel workbook" in cli("restore", "results.xlsx", code=1).stderr
