"""Following text from step to step, and what a path to the result does to the order of blame."""

import pytest

from culpable import Monitor, Run, Step, agent, read
from culpable._model.graph import text

PAGE = "Refunds are accepted within thirty days of delivery, if the lamp is unused."
FAILS = {"checks": [lambda step: False]}


def says(name, output, **options):
    return agent(name=name, **options)(lambda given: output)


def observed(run):
    return {(run.steps[e.source].agent, run.steps[e.target].agent) for e in run.edges if e.observed}


def handed(output, prompt, monitor=None):
    first, between, last = says("first", output), says("between", None), says("last", "done")

    def pipeline(question):
        made = first(question)
        between(question)
        return last(prompt(made))

    return (monitor or Monitor()).run(pipeline, "How long do I have to return a lamp?").run


@pytest.mark.parametrize(
    ("output", "prompt"),
    [
        (PAGE, lambda page: f"Answer from this: {page}"),
        (PAGE, lambda page: f"Answer from this: {page[:45].upper()}"),
        ([f"Policy\n{PAGE}"], lambda pages: [{"role": "user", "content": f"Pages: {pages}"}]),
        ({"team": "billing"}, lambda found: f"Write for the {found['team']} team"),
        (1234.5, lambda total: f"The total is {total:,.2f}."),
        ({"postage": 6}, lambda found: f"postage: {found['postage']}"),
        ("Your order is ORD-7781, thanks", lambda said: f"Look up {said[14:22]} now"),
    ],
    ids=["whole", "part", "repr", "field", "number", "digit with its key", "id"],
)
def test_an_output_that_turns_up_in_text_is_an_observed_edge(output, prompt):
    assert observed(handed(output, prompt)) == {("first", "last")}


@pytest.mark.parametrize(
    ("output", "prompt"),
    [
        ("ok", "Is it ok to reply?"),
        (3, "Give 3 reasons"),
        (12, "It weighs 120 kg"),
        (PAGE, "Say if the lamp can go back within days"),
        (
            "You asked: How long do I have to return a lamp?",
            "Q: How long do I have to return a lamp?",
        ),
    ],
    ids=["common word", "digit", "longer number", "shared words", "the run's input"],
)
def test_a_coincidence_is_no_edge(output, prompt):
    assert observed(handed(output, lambda _: prompt)) == set()


def test_text_in_an_inner_prompt_is_an_edge_to_the_step_around_it():
    notes, model = [], says("model", "reply")
    writer = agent(name="writer")(lambda: model(f"Use this: {notes[0]}"))
    run = Monitor().run(lambda: notes.append(says("retrieve", PAGE)("q")) or writer()).run
    assert observed(run) == {("retrieve", "writer")}


def test_a_healthy_run_is_stored_without_following_its_text_and_read_back_with_it(
    tmp_path, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr(text, "_Index", lambda _: pytest.fail("text was followed"))
        run = handed(PAGE, "Use {}".format, Monitor(record=tmp_path, redact=["email"]))
    (stored,) = read(tmp_path)
    assert stored == run and observed(stored) == {("first", "last")}


def test_each_long_text_is_searched_once(monkeypatch):
    searched, among = [], text.among
    monkeypatch.setattr(
        text, "among", lambda known, value: searched.append(value) or among(known, value)
    )
    speak = agent(name="speak")(lambda history: f"Turn {len(history) + 100}. {PAGE * 3}")

    def chat():
        history = []
        for _ in range(50):
            history.append(
                {
                    "role": "assistant",
                    "content": speak([*history, {"role": "user", "content": "Go on"}]),
                }
            )

    assert observed(Monitor().run(chat).run) == {("speak", "speak")}
    assert sum(len(each) > 200 for each in searched) == 49


def blamed(pipeline):
    verdict = Monitor().run(pipeline, "How long do I have?").verdict
    assert not verdict.bystanders
    return [each.agent for each in (verdict.cause, *verdict.secondary)]


retrieve, draft = says("retrieve", PAGE, **FAILS), says("draft", "You have a month.")


@pytest.mark.parametrize("output", ["angry customer", {"words": -1}, None])
def test_a_failure_with_a_path_to_the_result_comes_first_and_the_other_is_not_cleared(output):
    def pipeline(question):
        says("analytics", output, **FAILS)(question)
        return f"Hello. {draft(f'{question} {retrieve(question)}')}"

    assert blamed(pipeline) == ["retrieve", "analytics"]


@pytest.mark.parametrize(
    ("first", "use"),
    [
        (says("first", [], **FAILS), lambda question, found: f"{question} {found}"),
        (says("first", 40, **FAILS), lambda question, price: (question, price * 3)),
        (says("first", "plan", **FAILS), lambda question, plan: plan[::-1]),
        (says("first", "retrieve", **FAILS), lambda question, _: question),
        (says("first", True, **FAILS), lambda question, _: question),
        (says("first", "sent", effects=True, **FAILS), lambda question, _: question),
    ],
    ids=["empty", "worked on", "rewritten", "a route", "a flag", "an effect"],
)
def test_a_failure_that_could_have_mattered_unseen_keeps_its_place(first, use):
    assert blamed(lambda q: draft(retrieve(use(q, first(q))))) == ["first", "retrieve"]


def test_a_step_stays_ahead_of_its_caller():
    inner = says("inner", "unused words", **FAILS)
    outer = agent(name="outer", **FAILS)(lambda q: inner(q) and draft(q))
    assert blamed(outer) == ["inner", "outer"]


def test_quick_tool_calls_that_overlap_have_not_heard_each_other():
    def tool(index, started_at, **fields):
        return Step(
            index=index, agent="get", kind="tool", after=(0,), started_at=started_at, **fields
        )

    def edges_if_the_second_starts(at):
        steps = (
            Step(index=0, agent="model", kind="model", started_at=0, latency_ms=1),
            tool(1, 1.0, latency_ms=0.5, output="The order is ORD-44170."),
            tool(2, at, latency_ms=0.5, input="Look up ORD-44170 now."),
        )
        return [(e.source, e.target) for e in text.with_text_edges(Run(id="1", steps=steps), ())]

    assert edges_if_the_second_starts(1.0002) == []
    assert edges_if_the_second_starts(1.0007) == [(1, 2)]


@pytest.mark.parametrize(("writes", "sources"), [(("messages",), []), (None, [0])])
def test_text_leads_to_a_router_only_outside_a_graph(writes, sources):
    steps = (
        Step(index=0, agent="one", output=PAGE, writes=writes),
        Step(index=1, agent="get", kind="tool", parent=0, output=PAGE),
        Step(index=2, agent="other", output="Nothing else.", writes=writes),
        Step(index=3, agent="route", kind="router", after=(2,), input=f"Earlier: {PAGE}"),
    )
    edges = text.with_text_edges(Run(id="1", steps=steps), ())
    assert [edge.source for edge in edges if edge.target == 3] == sources
