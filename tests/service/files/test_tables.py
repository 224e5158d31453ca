import csv
import gzip
import io
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from service.files.tables.cells import Conventions, parse_time
from service.files.tables.table import open_table
from service.files.tables.text import FileError

CLEAN = "arm,reward_sum,count\nred,1.5,1200\ngrün,0.25,7\n"
VALUES = [("red", 1.5, 1200), ("grün", 0.25, 7)]
JSON_LINES = (
    '{"arm": "red", "reward_sum": 1.5, "count": 1200}\n\n'
    '{"Count": "7", "arm": "grün", "rewardSum": 0.25}\n'
)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "table"

    def read(content, cells, required=(), **conventions):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        with open_table(path, required, Conventions(**conventions)) as table:
            return [cells(row) for row in table]

    return read


def totals(row):
    return row.text("arm"), row.number("reward_sum"), row.integer("count")


@pytest.mark.parametrize("required", [(), ("arm",)])
@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("\n", "\n\n,,\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        "Results, March 2027\n\n" + CLEAN,
        "Results,,\n,,\n" + CLEAN,
        "sep=;\nARM;Reward Sum;Count\nred;1,5;1 200\ngrün;0,25;7",
        'arm,reward_sum,count\nred,"1,5","1,200.0"\ngrün,"0,25",7\n',
        'arm,reward_sum,count\nred,1.5,"1,200"\ngrün,0.25,7\n',
        "arm;reward_sum;count\nred;1,5;1.200\ngrün;0,25;7\n",
        ",arm,reward_sum,count\n0,red,1.5,1200\n1,grün,2.5E-01,7.0\n",
        "arm,reward_sum,count\nred,1.5,1200\n\ufeffarm,reward_sum,count\ngrün,0.25,7\n",
        gzip.compress(CLEAN.encode(), mtime=0),
        JSON_LINES,
        "\ufeff" + JSON_LINES.replace("\n", "\r\n"),
    ],
)
def test_a_file_saved_another_way_gives_the_same_values(read, content, required):
    assert read(content, totals, required) == VALUES


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("name,count\nred,1\n", "line 1: no column is named 'arm'; found 'name', 'count'"),
        ("arm,count,Count\nred,1,2\n", "line 1: two columns are named 'Count'"),
        (CLEAN + "blue,1,5,9\n", "line 4: the header has 3 columns but this row has 4"),
        (CLEAN + "blue,1", "line 4: the header has 3 columns but this row has 2"),
        (CLEAN + '"blue,1,5\nred,1,5\n', "line 4: a quote is unclosed"),
        (CLEAN + "blue,12%,5\n", "line 4: reward_sum '12%' is not a number"),
        (CLEAN + "blue,inf,5\n", "line 4: reward_sum 'inf' is not a number"),
        (CLEAN + "blue,1e999,5\n", "line 4: reward_sum '1e999' is too large"),
        (CLEAN + "blue,NA,5\n", "line 4: reward_sum has no value"),
        (CLEAN + "blue,1,5.5\n", "line 4: count '5.5' should be a whole number"),
        (CLEAN + 'blue,"0,5",5\n', "line 4: .* whose decimal mark is '.'"),
        ("arm;reward_sum;count\nred;1.234;5\n", "line 2: .* could be 1.234 or 1234.*--decimal"),
        ('arm,reward_sum,count\nred,"1,234",5\n', "line 2: .* could be 1.234 or 1234"),
        (CLEAN.encode("cp1252"), "line 3: this is not UTF-8"),
        (CLEAN.encode("utf-16"), "line 1: this is not UTF-8"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "cut short"),
        (JSON_LINES + '{"arm": \n', "line 4: not valid JSON"),
        ('[{"arm": "red"}]', "one JSON document"),
    ],
)
def test_a_fault_is_named_with_its_line(read, content, message):
    with pytest.raises(FileError, match=message):
        read(content, totals, ["arm"])


def test_a_file_without_a_header_is_refused(read):
    with pytest.raises(FileError, match="add a line of column names"):
        read("0.5,1.5\n0.25,2\n", lambda row: row)


def test_other_values_in_the_column_settle_an_unclear_one(read):
    assert read("x;y\n1.234;1.234\n2,5;2.5\n", lambda row: (row.number("x"), row.number("y"))) == [
        (1234, 1.234),
        (2.5, 2.5),
    ]
    days = read("day\n01/02/2027\n13/02/2027\n", lambda row: row.time("day"))
    assert days[0] == parse_time("2027-02-01")


def test_options_settle_what_the_file_cannot(read):
    content = "x;day;arm\n1.234;01/02/2027;grün\n".encode("cp1252")
    assert read(
        content,
        lambda row: (row.number("x"), row.time("day"), row.text("arm")),
        decimal=",",
        dates="mdy",
        encoding="cp1252",
    ) == [(1234, parse_time("2027-01-02"), "grün")]


@pytest.mark.parametrize(
    "content", ["arm\n1.10\n007\nNA\n", '{"arm":1.10}\n{"arm":"007"}\n{"arm":"NA"}']
)
def test_names_keep_their_spelling(read, content):
    assert read(content, lambda row: row.text("arm")) == ["1.10", "007", "NA"]


def test_an_exports_guard_against_formulas_is_taken_off(read):
    assert read("arm\n'=1+1\n'tis\n", lambda row: row.text("arm")) == ["=1+1", "'tis"]


@pytest.mark.parametrize(
    "text",
    [
        "2027-01-31T14:30:00Z",
        "2027-01-31 15:30+01:00",
        "2027-01-31 14:30:00 UTC",
        "2027/01/31 14:30",
        "31.01.2027 14:30",
        "1/31/27 2:30 PM",
        "31 Jan 2027 14:30",
        "1801405800",
        "1801405800000",
    ],
)
def test_times_in_their_usual_spellings(text):
    assert parse_time(text) == datetime(2027, 1, 31, 14, 30, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("01/02/2027", "--dates"),
        ("46418.6", "spreadsheet"),
        ("March 2027", "not a date"),
        ("2027-01-31 14:30 CST", "offset"),
        ("2027-13-01", "not a date"),
    ],
)
def test_unclear_times_are_refused(text, message):
    with pytest.raises(ValueError, match=message):
        parse_time(text)


@given(
    rows=st.lists(
        st.tuples(
            st.text('ab,;\t|"\n é', min_size=1).map(lambda text: f"<{text}>"),
            st.floats(allow_nan=False, allow_infinity=False),
        ),
        min_size=1,
    ),
    separator=st.sampled_from(",\t|"),
)
def test_whatever_a_csv_writer_wrote_is_read_back(read, rows, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("arm", "reward"), *rows])
    assert (
        read(text.getvalue(), lambda row: (row.text("arm"), row.number("reward")), ["arm"]) == rows
    )
