import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from culpable import Monitor, Run, Step, Verdict, agent, read
from culpable._io.store.lines import decode, encode

TEXTS = st.sampled_from(["a", "x" * 200, "x" * 200 + "y", "x" * 200 + "yz", "\u2028" * 300])
ITEMS = st.recursive(
    st.sampled_from([1, 1.0, True, None]) | TEXTS,
    lambda inner: st.lists(inner, max_size=5) | st.dictionaries(st.sampled_from("ab"), inner),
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


@settings(max_examples=200, derandomize=True, deadline=None)
@given(related_values())
def test_every_value_reads_back_exactly(values):
    steps = [Step(index=at, agent="a", input=v, output=values[-at]) for at, v in enumerate(values)]
    run = Run(id="1", input=values[-1], output=values[0], steps=tuple(steps))
    before = json.dumps(run.to_dict())
    opened = decode(json.loads(encode(Verdict(status="unchecked", run=run), 0))).run
    assert json.dumps(opened.to_dict()) == json.dumps(run.to_dict()) == before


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
def test_a_history_takes_disk_for_what_is_new_in_it(tmp_path, shape):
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
        return sum(path.stat().st_size for path in (tmp_path / str(turns)).iterdir())

    assert size(200) < 12 * size(20)


def line(copies, **run):
    verdict = {"status": "passed"}
    return {"culpable": 2, "run": {"id": "1", **run}, "copies": copies, "verdict": verdict}


@pytest.mark.parametrize(
    "copies",
    [
        7,
        [7],
        [[["output"], ["nowhere"]]],
        [[[], ["input"]]],
        [[["input", 0], ["input"]]],
        [[["output"], ["input"], "1"]],
        [[["output"], ["input"], 1, 2]],
        [[["output"], ["input"], 1]],
    ],
)
def test_a_copy_that_does_not_fit_is_refused(copies):
    with pytest.raises(ValueError, match="copies"):
        decode(line(copies, input=[None], output=None))


def test_copies_of_copies_cannot_make_a_small_line_huge():
    doubling = [[["input", n + 1, side], ["input", n]] for n in range(60) for side in (0, 1)]
    with pytest.raises(ValueError, match="larger than the limit"):
        decode(line(doubling, input=[[None, None] for _ in range(61)]))


def test_a_history_that_steps_wrote_takes_edges_in_proportion_to_its_length(tmp_path):
    talk = agent(name="talk")(lambda history: {"role": "user", "content": f"Turn {len(history)}."})

    def chat(turns):
        history = []
        for _ in range(turns):
            history.append(talk(history))

    runs = [Monitor(record=tmp_path).run(chat, turns).run for turns in (40, 400)]
    assert len(runs[1].edges) < 15 * len(runs[0].edges)
    assert [run.edges for run in read(tmp_path)] == [run.edges for run in runs]
