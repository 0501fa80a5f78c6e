import json

import pytest

from culpable import read
from culpable._io.formats import records, sources

AWKWARD = ['a "quoted" ] } text', "ends in \\", '\\"{[', {"deep": [[{}], []]}, "\u00e9"]


@pytest.fixture(autouse=True, params=[37, 1000])
def small_limits(monkeypatch, request):
    monkeypatch.setattr(records, "MAX_CHARACTERS", 20_000)
    monkeypatch.setattr(sources, "_CHUNK", request.param)


def run(name, repeats):
    return {"id": name, "steps": [], "input": AWKWARD * repeats}


@pytest.mark.parametrize("indent", [None, 1])
def test_a_record_over_the_limit_is_skipped_and_the_rest_are_read(tmp_path, indent):
    runs = [run("before", 1), run("huge", 900), run("large", 90), run("after", 1)]
    (path := tmp_path / "runs.jsonl").write_text(
        "\n".join(json.dumps(each, indent=indent) for each in runs)
    )
    with pytest.warns(UserWarning, match="longer than the limit of 20,000"):
        assert [each.id for each in read(path)] == ["before", "large", "after"]


def test_large_items_of_a_list_on_one_line_are_each_within_the_limit(tmp_path):
    (path := tmp_path / "runs.json").write_text(json.dumps([run(str(n), 90) for n in range(9)]))
    assert [each.input for each in read(path)] == [AWKWARD * 90] * 9


def test_bad_utf_16_is_named_and_never_replaced(tmp_path):
    text = json.dumps(run("x", 1)).replace("quoted", "\ud800!")
    (path := tmp_path / "run.json").write_bytes(text.encode("utf-16", "surrogatepass"))
    with pytest.raises(ValueError, match="not valid utf-16"):
        list(read(path))
