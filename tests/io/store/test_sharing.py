"""What the lines of a file share: that it saves disk, and that it never changes a value."""

import base64
import json
import random
import tempfile

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from culpable import Monitor, Run, Step, Verdict, agent, read
from culpable._io.store import written
from culpable._io.store.folder import Store

answer = agent(name="answer")(lambda history: "Go on.")


def as_text(run):
    return json.dumps(run.to_dict())


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def words(seed, count=60):
    dice = random.Random(seed)
    return " ".join(dice.randbytes(3).hex() for _ in range(count))


TEXTS = st.sampled_from(["a", "x" * 150, "x" * 300, "é " * 1500, "\u2028" * 300])
# What the format itself writes, as a user's value.
KEYS = st.sampled_from(["a", "content", "join", "@input", "pieces"])
LOOKALIKES = st.sampled_from([{"join": [130, 140]}, [{"a": 130}, "a"], '"130":"text"'])
ITEMS = st.recursive(
    st.sampled_from([1, 1.0, True, None, 130]) | TEXTS | LOOKALIKES,
    lambda inner: st.lists(inner, max_size=5) | st.dictionaries(KEYS, inner),
    max_leaves=8,
)


@st.composite
def related_values(draw):
    """Values that repeat, extend, trim and nest those before them, with and without identity."""
    values = [draw(st.lists(ITEMS, min_size=4, max_size=14)) * draw(st.sampled_from([1, 9]))]
    for _ in range(draw(st.integers(1, 6))):
        old = draw(st.sampled_from([each for each in values if isinstance(each, list)]))
        start, end = draw(st.sampled_from([0, 0, 2])), draw(st.integers(0, 15) | st.none())
        new = old[start:end] + draw(st.lists(ITEMS, max_size=3))
        wide = {f"k{at}": item for at, item in enumerate(new * 3)}
        alike = json.loads(json.dumps(new).replace("1.0", "true"))
        values.append(draw(st.sampled_from([old, new, alike, wide, {"a": new, "b": old}, [new]])))
    return values


@settings(max_examples=60, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(related_values())
def test_every_value_reads_back_exactly(values):
    runs = []
    for turn in range(len(values)):
        some = values[: turn + 1]
        steps = [Step(index=at, agent="a", input=v, output=some[-at]) for at, v in enumerate(some)]
        runs.append(Run(id=str(turn), input=some[-1], output=some[0], steps=tuple(steps)))
    before = list(map(as_text, runs))
    with tempfile.TemporaryDirectory() as folder:
        store = Store(folder)
        for run in runs:
            store.write(Verdict(status="unchecked", run=run))
        assert list(map(as_text, read(folder))) == before
        assert [as_text(store.find(run.id).run) for run in runs] == before
    assert list(map(as_text, runs)) == before


GROWING = {
    "list": (list, lambda had, text: [*had, {"role": "user", "content": text}]),
    "sliding window": (
        lambda: [{"content": f"{n} " * 200} for n in range(40)],
        lambda had, text: [*had[1:], {"content": text}],
    ),
    "short items": (list, lambda had, text: [*had, text[:9]]),
    "text": (str, lambda had, text: had + text),
    "object": (dict, lambda had, text: had | {text[:9]: text}),
}


@pytest.mark.parametrize("shape", GROWING)
def test_a_history_in_one_run_takes_disk_for_what_is_new_in_it(tmp_path, shape):
    start, extended = GROWING[shape]
    talk = agent(name="talk")(lambda state: "Go on.")

    def size(turns):
        def chat():
            history = start()
            for turn in range(turns):
                history = extended(history, f"{turn:09} " + "lorem ipsum " * 40)
                talk({"history": history})

        run = Monitor(record=tmp_path / str(turns)).run(chat).run
        assert [each.to_dict() for each in read(tmp_path / str(turns))] == [run.to_dict()]
        return size_of(tmp_path / str(turns))

    assert size(200) < 12 * size(20)


def said(seed):
    return {"role": "user", "content": words(seed, random.Random(seed).randint(5, 115))}


def summarised(history):
    older = len(history) // 30 * 30
    return [said(f"summary of {older}"), *history[older:]]


SHOWN = {
    "whole": list,
    "window": lambda history: [said("policy"), *history[-25:]],
    "summarised": summarised,
    "pairs": lambda history: [("user", each["content"]) for each in history],
    "parts": lambda history: [{"parts": [{"text": each["content"]}]} for each in history],
    "window of events": lambda history: [{"note": each["content"][:200]} for each in history[-25:]],
    "one text": lambda history: "\n".join(each["content"] for each in history),
    "window of one text": lambda history: "\n".join(each["content"] for each in history[-25:]),
}


@pytest.mark.parametrize("shape", SHOWN)
def test_ten_times_the_turns_take_little_more_than_ten_times_the_disk(tmp_path, shape):
    def size(turns):
        folder, history, runs = tmp_path / str(turns), [], []
        monitor = Monitor(record=folder)
        for turn in range(turns):
            history.append(said(turn))
            runs.append(monitor.run(answer, SHOWN[shape](history)).run)
        assert [run.input for run in read(folder)] == [run.input for run in runs]
        return size_of(folder)

    assert size(150) < 12 * size(15)


@pytest.mark.parametrize(
    "shown",
    [list, lambda history: history[-60:], lambda history: history[::-1]],
    ids=["whole", "window", "latest first"],
)
def test_a_history_that_is_long_when_it_first_comes_is_shared_from_then_on(tmp_path, shown):
    monitor, history, expected = Monitor(record=tmp_path), list(map(said, range(100))), []
    for turn in range(100, 130):
        history.append(said(turn))
        expected.append(shown(history))
        monitor.run(answer, shown(history))
    assert [run.input for run in read(tmp_path)] == expected
    assert size_of(tmp_path) < 6 * len(json.dumps(history))


def test_threads_that_take_turns_share_as_well_with_a_monitor_for_each_request(tmp_path):
    histories = {f"thread {number}": [] for number in range(10)}
    for turn in range(30):
        for thread, history in histories.items():
            history.append(said(f"{thread} {turn}"))
            with Monitor(record=tmp_path).start("chat", thread=thread):
                answer(history)
    assert size_of(tmp_path) < 5 * len(json.dumps(histories))
    last_turns = list(read(tmp_path))[-10:]
    assert {run.thread: run.steps[0].input for run in last_turns} == histories


@pytest.mark.parametrize(
    "prompt_for",
    [
        lambda policy, question: [{"role": "system", "content": policy}, said(question)],
        lambda policy, question: f"{policy}\n\nQuestion: {question}",
    ],
    ids=["a message", "a template"],
)
def test_a_prompt_that_every_run_repeats_is_stored_with_one_spare(tmp_path, prompt_for):
    monitor, policy = Monitor(record=tmp_path), f"Be_kind. {words(0, 3000)}"
    for question in range(20):
        monitor.run(answer, prompt_for(policy, question))
    (path,) = tmp_path.glob("*.jsonl")
    assert path.read_text().count("Be_kind.") == 2
    assert [run.input for run in read(tmp_path)] == [prompt_for(policy, n) for n in range(20)]


MEDIA = {
    "image": "data:image/png;base64,"
    + base64.b64encode(random.Random(0).randbytes(200_000)).decode(),
    "table as text": "".join(f"{row},lamp,{row * 7}.50\n" for row in range(12_000)),
    "table as rows": [{"row": row, "item": "lamp", "price": row * 7} for row in range(5000)],
}


@pytest.mark.parametrize("kind", MEDIA)
def test_an_image_or_a_table_is_written_once(tmp_path, kind):
    monitor, history = Monitor(record=tmp_path), [{"role": "user", "content": MEDIA[kind]}]
    for turn in range(5):
        history.append(said(turn))
        run_id = monitor.run(answer, history).run_id
    assert size_of(tmp_path) < 1.1 * len(json.dumps(history))
    assert list(read(tmp_path))[-1].input == monitor.find(run_id).run.input == history


@pytest.mark.parametrize("change", [{"content": "Changed."}, {"seen": True}, {"seen": 1.0}])
def test_a_value_that_is_changed_between_runs_is_stored_as_it_then_is(tmp_path, change):
    store, history = Store(tmp_path), [said(turn) | {"seen": 1} for turn in range(20)]
    for number in range(4):
        if number == 3:
            history[2].update(change)
        store.write(Verdict(status="passed", run=Run(id=str(number), input=history)))
    assert json.dumps(list(read(tmp_path))[-1].input) == json.dumps(history)


def test_changing_a_run_that_was_read_changes_no_other(tmp_path):
    monitor, history = Monitor(record=tmp_path), [said(turn) for turn in range(20)]
    for _ in range(4):
        monitor.run(answer, history)
    for run in read(tmp_path):
        assert run.input == history
        run.input[0].clear()
        run.input.pop()


def test_what_one_run_redacted_does_not_come_back_from_another(tmp_path):
    history = [said(turn) | {"badge": "B-4471-X"} for turn in range(20)]
    for _ in range(3):
        Monitor(record=tmp_path).run(answer, history)
    careful = Monitor(record=tmp_path, redact=["badge"])
    run_id = careful.run(answer, history).run_id
    for run in (careful.find(run_id).run, list(read(tmp_path))[-1]):
        assert "B-4471-X" not in as_text(run)


def test_a_writer_that_has_to_forget_its_pieces_writes_them_again(tmp_path, monkeypatch):
    monkeypatch.setattr(written, "_MOST_PIECES", 60)
    monkeypatch.setattr(written, "_MOST_REMEMBERED_BYTES", 5000)
    monitor, history = Monitor(record=tmp_path), [said(turn) for turn in range(40)]
    for turn in range(1, 41):
        monitor.run(answer, history[:turn])
    assert [run.input for run in read(tmp_path)] == [history[:turn] for turn in range(1, 41)]
    (path,) = tmp_path.glob("*.jsonl")
    assert path.read_text().count(history[0]["content"]) > 2


def opened(folder, pieces, link):
    run = {"id": "1", "@input": link}
    line = {"culpable": 3, "file": "a", "at": 0, "pieces": pieces, "run": run}
    (folder / "runs.jsonl").write_text(json.dumps(line | {"verdict": {"status": "passed"}}))
    return list(read(folder))


@pytest.mark.parametrize(
    "pieces",
    [
        7,
        {"9": 7},
        {"9": []},
        {"9": [[9], 0]},
        {"9": [[10], 0], "10": [[9], 0]},
        {"9": [{"a": 8}, "b"], "8": "text"},
        {"9": [["8"], 0], "8": "text"},
        {"9": [[8], 0, -1], "8": [[[7], 0]], "7": "text"},
        {"9": {"join": []}},
        {"9": {"join": [7, 8]}, "7": "text", "8": [[]]},
        {"9": {"join": [8, 8]}, "8": [7]},
    ],
)
def test_a_piece_that_does_not_fit_is_refused(tmp_path, pieces):
    with pytest.raises(ValueError, match="pieces"):
        opened(tmp_path, pieces, 9)


@pytest.mark.parametrize("first", ["x" * 1000, "", [[]], [[1, 2]]])
@pytest.mark.parametrize("twice", [lambda n: [[n, n], 0, 1], lambda n: {"join": [n, n]}])
def test_pieces_of_pieces_cannot_make_a_small_line_huge(tmp_path, first, twice):
    pieces = {"1": first} | {str(n + 1): twice(n) for n in range(1, 60)}
    with pytest.raises(ValueError, match="larger than the limit"):
        opened(tmp_path, pieces, 60)


def test_pieces_cannot_nest_a_value_without_limit(tmp_path):
    pieces = {"1": "text"} | {str(n + 1): [[n], 0] for n in range(1, 5000)}
    with pytest.raises(ValueError, match="pieces"):
        opened(tmp_path, pieces, 5000)


def test_a_history_that_steps_wrote_takes_edges_in_proportion_to_its_length(tmp_path):
    talk = agent(name="talk")(lambda history: {"role": "user", "content": f"Turn {len(history)}."})

    def chat(turns):
        history = []
        for _ in range(turns):
            history.append(talk(history))

    runs = [Monitor(record=tmp_path).run(chat, turns).run for turns in (40, 400)]
    assert len(runs[1].edges) < 15 * len(runs[0].edges)
    assert [run.edges for run in read(tmp_path)] == [run.edges for run in runs]
