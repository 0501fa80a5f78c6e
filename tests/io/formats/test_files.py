"""Files as people have them."""

import gzip
import io
import json
import random
import sys
import tracemalloc

import pytest
from tests.io.formats.samples import (
    VENDORS,
    as_lines,
    chat,
    export,
    group_chat,
    langfuse_trace,
    otlp,
    read,
    weather,
)

import culpable
from culpable._io.formats import records, sources

SAMPLES = {
    "otlp": [otlp(span) for span in weather()],
    "chats": [{"messages": chat()}, {"messages": chat("And tomorrow?")}],
    "one chat": chat(),
    "who-and-when": [group_chat()],
    "langfuse": [langfuse_trace()],
    "langsmith": export("langsmith")[:10],
}
SAVED = {
    "a list": json.dumps,
    "an indented list": lambda items: json.dumps(items, indent=2, sort_keys=True),
    "indented documents": lambda items: "\n".join(json.dumps(each, indent=1) for each in items),
    "no newlines": lambda items: "".join(map(json.dumps, items)),
    "blank lines": lambda items: "\n \n" + as_lines(items).replace("\n", "\n\n"),
    "CRLF": lambda items: as_lines(items).replace("\n", "\r\n"),
    "a BOM": lambda items: as_lines(items).encode("utf-8-sig"),
    "a BOM on each line": lambda items: "".join("\ufeff" + as_lines([each]) for each in items),
    "UTF-16": lambda items: as_lines(items).encode("utf-16"),
    "UTF-16 with no BOM": lambda items: as_lines(items).encode("utf-16-be"),
    "gzip": lambda items: gzip.compress(as_lines(items).encode("utf-16")),
    "joined gzips": lambda items: b"".join(gzip.compress(as_lines([i]).encode()) for i in items),
    "JSON in strings": lambda items: as_lines(map(json.dumps, items)),
    "an API's page": lambda items: {"data": items, "meta": {"page": 1}},
}


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("sample", SAMPLES)
def test_the_way_a_file_was_saved_changes_nothing(tmp_path, sample, saved):
    clean, _ = read(tmp_path, as_lines(SAMPLES[sample]))
    assert read(tmp_path, SAVED[saved](SAMPLES[sample]), "other.txt") == (clean, [])


@pytest.mark.parametrize("size", [1, 7, 100])
@pytest.mark.parametrize("saved", ["a list", "an indented list", "CRLF", "UTF-16", "joined gzips"])
def test_records_may_straddle_the_pieces_that_a_file_is_read_in(tmp_path, monkeypatch, saved, size):
    clean, _ = read(tmp_path, as_lines(SAMPLES["chats"]))
    monkeypatch.setattr("culpable._io.formats.sources._CHUNK", size)
    assert read(tmp_path, SAVED[saved](SAMPLES["chats"])) == (clean, [])


@pytest.mark.parametrize("vendor", VENDORS)
def test_spans_out_of_order_and_sent_twice_give_the_same_runs(tmp_path, vendor):
    lines = export(vendor)
    clean, _ = read(tmp_path, as_lines(lines))
    if "resourceSpans" in lines[0]:
        lines = [s for line in lines for s in line["resourceSpans"][0]["scopeSpans"][0]["spans"]]
    lines += lines[::3]
    random.Random(1).shuffle(lines)
    assert read(tmp_path, as_lines(lines)) == (clean, [])


def test_standard_input_is_read(tmp_path, monkeypatch):
    clean, _ = read(tmp_path, chat())
    data = gzip.compress(json.dumps(chat()).encode())
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
    assert list(culpable.read("-")) == clean


def test_a_folder_gives_its_trace_files_at_any_depth_and_each_once(tmp_path):
    for name in ("b/deep.JSONL", "a.json", ".cache/x.json", "notes.md"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(json.dumps(chat(name)))
    runs = culpable.read(tmp_path, tmp_path / "a.json")
    assert [run.input for run in runs] == ["a.json", "b/deep.JSONL"]


def test_a_url_is_read_through_fsspec():
    fsspec = pytest.importorskip("fsspec")
    fsspec.filesystem("memory").pipe("/traces/day/1.json", json.dumps(chat("remote")).encode())
    for url in ("memory://traces", "memory://traces/day/1.json"):
        assert [run.input for run in culpable.read(url)] == ["remote"]


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (b'{"messages": [{"role": "us', "line 2: the JSON is cut short"),
        (b'{"messages": ', "line 2: "),
        (b'{"messages": nope}', "line 2: not valid JSON: Expecting value at line 2, column 14"),
        (b"INFO exporter started", "line 2: not JSON: it starts with 'INFO exporter started'"),
        (b"[INFO] exporter started", "line 2: not JSON"),
        (b'[{"role": "user", "content": "Hi"}, {"role": "assist', "line 2"),
        (b'{"city": "Z\xfcrich"}', "line 2: byte 0xfc at line 2, column 12 is not UTF-8"),
        (b'{"name": "left-pad"}', "line 2: an object with 'name' is in no format"),
        (b"null", "line 2: expected a trace, but found null"),
        (b'{"a":' * 5000, "line 2: "),  # Too deep or unclosed, whichever this Python meets first.
        (b'{"a":' * 300 + b"1" + b"}" * 300, "line 2: it is nested more than 200 levels deep"),
        (b'{"a":' * 200 + b"{}" + b"}" * 200, "line 2: it is nested more than 200 levels deep"),
        (b'{"a":' * 200 + b"1" + b"}" * 200, "line 2: an object with 'a' is in no format"),
    ],
    ids=range(13),
)
def test_one_bad_line_is_named_and_loses_no_other(tmp_path, bad, message):
    one, two, three = (json.dumps(chat(text)).encode() for text in ("one", "two", "three"))
    runs, problems = read(tmp_path, b"\n".join([one, bad, two, three]))
    assert [run.input for run in runs] == ["one", "two", "three"]
    assert len(problems) == 1
    assert problems[0].startswith(f"trace.json, {message}")


@pytest.mark.parametrize("written", [lambda line: f"  {line}", json.dumps])
def test_each_bad_line_is_counted_however_the_good_ones_are_written(tmp_path, written):
    good = written(json.dumps({"messages": chat()}))
    runs, problems = read(tmp_path, "\n".join([good, good[:20], good, "oops", "oops", good]))
    assert (len(runs), len(problems)) == (3, 3)


@pytest.mark.parametrize("indent", [None, 0, 2])
def test_a_broken_list_gives_the_items_before_the_break_and_says_so(tmp_path, indent):
    text = json.dumps([{"messages": chat(text)} for text in ("one", "two", "three")], indent=indent)
    runs, (problem,) = read(tmp_path, text.replace('"two"', "two"))
    assert [run.input for run in runs] == ["one"]
    assert "item 2: not valid JSON" in problem
    assert problem.endswith("is not read")


def test_an_item_with_a_bad_byte_loses_no_other(tmp_path):
    items = [{"messages": chat(text)} for text in ("one", "Malm\xf6", "three")]
    data = json.dumps(items, indent=2).encode().replace(b"\\u00f6", b"\xf6")
    runs, (problem,) = read(tmp_path, data)
    assert [run.input for run in runs] == ["one", "three"]
    assert "item 2: byte 0xf6" in problem


def test_half_of_a_surrogate_pair_is_read_as_its_escape(tmp_path):
    reply = {"role": "assistant", "name": "bot\ud83d", "content": "Cut \ud83d, whole \U0001f600"}
    for document in ([reply], {"messages": json.dumps([reply])}):
        (run,), _ = read(tmp_path, document)
        assert (run.steps[0].agent, run.output) == ("bot\\ud83d", "Cut \\ud83d, whole \U0001f600")


@pytest.mark.parametrize(
    ("opening", "repeated"),
    [(b"", b" "), (b'{"messages": [', b"{},"), (b"[", b"[],"), (b"", b'{"role": "user"}\n')],
)
def test_a_small_gzip_that_unpacks_past_the_limit_is_refused_unparsed(
    tmp_path, monkeypatch, opening, repeated
):
    monkeypatch.setattr(sources, "MAX_UNPACKED_BYTES", 8_000_000)
    piece = gzip.compress(repeated * (4_000_000 // len(repeated)))
    (tmp_path / "small.json.gz").write_bytes(gzip.compress(opening) + piece * 50)
    with pytest.raises(ValueError, match=r"small\.json\.gz.*unpacks to more than 8,000,000 bytes"):
        list(culpable.read(tmp_path))


def test_a_gzip_that_packs_well_and_is_within_the_limit_is_read(tmp_path):
    lines = as_lines([{"id": "r", "steps": [], "padding": " " * 100_000}] * 30)
    runs, problems = read(tmp_path, gzip.compress(lines.encode()))
    assert (len(runs), problems) == (30, [])


def test_a_conversation_of_one_message_a_line_is_held_to_the_size_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "MAX_CHARACTERS", 10_000)
    with pytest.raises(ValueError, match="the conversation on line 1 is longer than the limit"):
        read(tmp_path, as_lines(chat() * 100))


def test_a_gzip_that_is_cut_short_gives_what_it_holds(tmp_path):
    whole = gzip.compress(as_lines(chat(str(number)) for number in range(200)).encode())
    runs, problems = read(tmp_path, whole[: len(whole) // 2])
    assert 0 < len(runs) < 200
    assert problems == ["trace.json: the gzip data is cut short"]


def test_bad_records_are_warned_of_by_default(tmp_path):
    (tmp_path / "t.jsonl").write_text("oops\n" + json.dumps(chat()))
    with pytest.warns(UserWarning, match=r"t\.jsonl, line 1: not JSON"):
        assert len(list(culpable.read(tmp_path))) == 1


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no runs in it"),
        ("[]", "no runs in it"),
        ("name,start\na,1\n", "line 1: not JSON: it starts with 'name,start'"),
        ('{"messages": [],}', "line 1: not valid JSON: .* at line 1, column 1[67]"),
        (b"PK\x03\x04....", "zip archive"),
        ("[" * 100_000, "nested more than 200 levels"),
        ({"run_id": "1", "status": "passed", "suspects": []}, "a verdict without its run"),
        ('{"x": 1}\n' * 5000, "the rest of the file was not tried"),
    ],
    ids=range(8),
)
def test_a_file_with_nothing_to_read_is_one_error(tmp_path, content, message):
    with pytest.raises(ValueError, match=rf"trace\.json.*{message}"):
        read(tmp_path, content)


def test_a_missing_path_raises_before_anything_is_read(tmp_path):
    with pytest.raises(ValueError, match=r"gone\.json: no such file"):
        culpable.read(tmp_path, tmp_path / "gone.json")


def test_a_record_past_the_size_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "MAX_CHARACTERS", 300_000)
    with pytest.raises(ValueError, match="line 1: it is longer than the limit of 300,000"):
        read(tmp_path, {"messages": chat("x" * 1_000_000)})


@pytest.mark.parametrize("as_list", [False, True])
def test_a_large_file_is_never_in_memory_whole(tmp_path, as_list):
    requests = [otlp(*weather(f"{n:032x}")) | {"padding": "x" * 100_000} for n in range(1, 81)]
    for request in requests:
        request["resourceSpans"][0]["scopeSpans"][0]["spans"][0]["note"] = request.pop("padding")
    path = tmp_path / "large.json"
    path.write_text(json.dumps(requests) if as_list else as_lines(requests))
    next(culpable.read(path))
    tracemalloc.start()
    try:
        assert sum(1 for _ in culpable.read(path)) == 80
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 3
    finally:
        tracemalloc.stop()
