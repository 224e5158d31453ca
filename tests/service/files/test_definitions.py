import pytest

from service.files.definitions import read_definitions
from service.files.tables.text import FileError


@pytest.fixture
def read(tmp_path):
    def read(text, file="banner.yaml", name=None):
        (tmp_path / file).write_bytes(text.encode())
        found = read_definitions([str(tmp_path / file)], name, print)
        return {name: each.definition for name, each in found.items()}

    return read


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("x.yaml", "banner:\n  arms: [a, b]\n"),
        ("x.yaml", "\ufeffexperiments:\r\n  banner:\r\n    arms:\r\n    - a\r\n    - b\r\n"),
        ("x.yaml", "---\nname: banner\narms: [a, b]\n---\n"),
        ("x.yaml", "experiments:\n- {name: banner, arms: [a, b]}\n"),
        ("x.yaml", "x-usual: &usual {arms: [a, b]}\nbanner: {<<: *usual}\n"),
        ("banner.yml", "arms: [a, b]"),
        ("x.json", '\ufeff{\n\t"banner": {"arms": ["a", "b"]}}'),
    ],
)
def test_every_layout_gives_the_same_experiment(read, file, text):
    assert read(text, file) == {"banner": {"arms": ["a", "b"]}}


def test_names_keep_their_spelling_and_other_values_get_their_type(read):
    text = """
        1.10:
          arms:
            - no
            - 1.10
            - 007
            - null
            - {name: on, price: 1.10, paused: yes, payload: {name: 2, land: no, day: 2027-01-31}}
          control: no
          confirm: off
          context: {no: [yes, true, 1.0]}
          explore: 1e-2
          reward: {default: null, max: "2"}
    """
    payload = {"name": 2, "land": "no", "day": "2027-01-31"}
    last = {"name": "on", "price": 1.1, "paused": True, "payload": payload}
    assert read(text) == {
        "1.10": {
            "arms": ["no", "1.10", "007", "null", last],
            "control": "no",
            "confirm": False,
            "context": {"no": ["yes", "true", "1.0"]},
            "explore": 0.01,
            "reward": {"default": None, "max": "2"},
        }
    }
    assert read('{"arms": [1.10, 1.1]}', "a.json") == {"a": {"arms": ["1.10", "1.1"]}}


ALIAS_BOMB = "x-0: &a0 [x]\n" + "".join(
    f"x-{level}: &a{level} [{', '.join([f'*a{level - 1}'] * 30)}]\n" for level in range(1, 9)
)


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("x.yaml", "# nothing\n", "is empty"),
        ("x.yaml", "a:\n\tarms: [x]\n", "line 2: .*indent with spaces"),
        ("x.yaml", "a:\n  arms: [x]\n  arms: [y]\n", "line 3: 'arms' is given twice"),
        ("x.yaml", "a:\n  arms: [!new x]\n", "line 2: !new reads as a tag"),
        ("x.yaml", "a: &a {arms: [*a]}\n", "nested too deeply"),
        ("x.yaml", "arm: [x, y]\n", "'arm' is not an experiment with `arms`"),
        ("x.yaml", "- arms: [x]\n", "line 1: each item needs a `name`"),
        ("x.json", '{"a":\n{"arms": ["x",]}}', "line 2: not valid JSON"),
        ("x.json", '{"a": {"arms": ["x"]}, "a": {}}', "'a' is given twice"),
        pytest.param("x.yaml", ALIAS_BOMB, "aliases expand to too many", id="aliases"),
    ],
)
def test_a_fault_is_named(read, file, text, message):
    with pytest.raises(FileError, match=message):
        read(text, file)
