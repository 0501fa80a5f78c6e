import contextlib
import json
import operator
from typing import Annotated, TypedDict
from uuid import uuid4

import pytest
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.errors import GraphRecursionError
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, Send
from tests.model.graph.runs import conversation

from culpable import Monitor, Signal, agent, read, verdict_of
from culpable_adapters.langgraph import watch

FAILS = Monitor(outcome=lambda run: False)


def loops_in(verdict):
    return [check for check in verdict.checks if check.category == "loop"]


def no_loop_even_if_bad(verdict):
    again = Monitor().diagnose(verdict.run, signals=[Signal(kind="failed")])
    return not loops_in(verdict) and not loops_in(again)


def returning(name, *results, role="tool"):
    """A step that gives these results in turn, and then the last for ever."""
    waiting = list(results)
    return agent(name=name, role=role)(lambda value: waiting.pop(0) if waiting[1:] else waiting[0])


@pytest.mark.parametrize(
    "result",
    [
        "Error: no such table: albums",
        "Error executing query: syntax error",
        "sqlite3.OperationalError: locked",
        'Traceback (most recent call last):\n  File "x.py"\nKeyError: 3',
        {"type": "tool", "status": "error", "content": "no", "tool_call_id": "1"},
        {"isError": True, "content": [{"type": "text", "text": "refused"}]},
        {"error": "rate limited", "code": 429},
        '{"error": "rate limited"}',
    ],
)
def test_an_error_that_a_tool_returned_is_a_cause(result):
    cause = Monitor().run(returning("query", result), "q").verdict.cause
    assert (cause.agent, cause.basis) == ("query", "observed")


@pytest.mark.parametrize(
    "result",
    [
        "Error handling in Python: a guide",
        "Errors: 0",
        "error: none",
        "The log ends with Error: disk full",
        "exit code: 0",
        ["Error: one line of a log", "another"],
        {"error": None, "rows": []},
        {"job": 7, "error": "out of memory"},
    ],
)
def test_a_result_that_speaks_of_errors_is_no_error(result):
    assert Monitor().run(returning("query", result), "q").verdict.cause is None


def test_a_returned_error_that_a_later_call_mends_is_a_bystander():
    query = returning("query", "Error: no such table", "3 rows")
    verdict = Monitor().run(lambda text: [query(text), query("better")][1], "q").verdict
    assert verdict.cause is None
    assert [each.agent for each in verdict.bystanders] == ["query"]


def test_a_search_repeated_in_vain_is_a_loop_from_its_first_call():
    search = returning("search", "No results found.")
    plan, answer = returning("plan", "trams", role="agent"), returning("answer", "?", role="agent")

    def pipeline(question):
        query = plan(question)
        return answer([search(query) for _ in range(4)][-1])

    cause = Monitor().run(pipeline, "q").verdict.cause
    assert (cause.agent, cause.category, cause.related) == ("search", "loop", (1, 2, 3, 4))


@pytest.mark.parametrize(
    "results",
    [
        ["pending"] * 5 + ["done"],
        ["Error: busy"] * 4 + ["42"],
        [{"status": "running", "percent": n} for n in (10, 40, 70, 90)],
        ["ok"] * 5,
        [None] * 5,
    ],
)
def test_calls_that_get_somewhere_or_report_no_trouble_are_no_loop(results):
    poll = returning("poll", *results)
    verdict = Monitor().run(lambda job: [poll(job) for _ in results][-1], "job").verdict
    assert no_loop_even_if_bad(verdict)


@pytest.mark.parametrize("items", [["a"] * 5, list("abcde"), [{"id": n} for n in range(5)]])
def test_a_batch_is_no_loop(items):
    look_up, note = returning("look_up", "not found"), returning("note", "none", role="agent")
    verdict = Monitor().run(lambda batch: [note(look_up(item)) for item in batch], items).verdict
    assert no_loop_even_if_bad(verdict)


def test_a_fallback_ends_a_loop():
    primary, backup = returning("primary", "unavailable"), returning("backup", "42")
    verdict = Monitor().run(lambda q: [*map(primary, [q] * 3), backup(q)][-1], "q").verdict
    assert no_loop_even_if_bad(verdict)


def test_two_agents_trading_the_same_words_are_a_loop_on_a_bad_run():
    ask = returning("ask", "Please send the figures.", role="agent")
    reply = returning("reply", "Which figures do you mean?", role="agent")

    def pipeline(text):
        for _ in range(4):
            text = reply(ask(text))
        return text

    assert not loops_in(Monitor().run(pipeline, "Report on March.").verdict)
    cause = FAILS.run(pipeline, "Report on March.").verdict.cause
    assert (cause.agent, cause.step, cause.category) == ("ask", 0, "loop")


def verdict_on(graph, state, monitor=None, limit=30):
    app = watch(graph.compile(), monitor or Monitor())
    try:
        return app.invoke(state, {"recursion_limit": limit}).verdict
    except GraphRecursionError as error:
        return verdict_of(error)


def tool_agent(queries, closing):
    @tool
    def search(query: str) -> str:
        """Search the archive."""
        return "Line 28, opened in 1914." if query == "good" else "No results found."

    def model(state):
        turn = len(state["messages"]) // 2
        if turn >= len(queries):
            return {"messages": [AIMessage(closing)]}
        call = {"name": "search", "args": {"query": queries[turn]}, "id": uuid4().hex}
        return {"messages": [AIMessage("", tool_calls=[call])]}

    graph = StateGraph(MessagesState).add_node(model).add_node("tools", ToolNode([search]))
    graph.add_edge(START, "model").add_edge("tools", "model")
    graph.add_conditional_edges("model", tools_condition)
    return verdict_on(graph, {"messages": [("user", "Which line is oldest?")]})


@pytest.mark.parametrize("repeats", [4, 99], ids=["gives up", "recursion error"])
def test_a_tool_agent_is_blamed_where_it_stopped_trying_anything_new(repeats):
    verdict = tool_agent(["one", "two", *["three"] * repeats], "I was unable to find it.")
    turns = [step.index for step in verdict.run.steps if step.agent == "model"]
    assert (verdict.cause.category, verdict.cause.step) == ("loop", turns[2])


def test_a_tool_agent_that_alternates_between_two_calls_is_in_a_loop():
    assert tool_agent(["one", "two"] * 50, "").cause.category == "loop"


def test_a_tool_agent_that_finds_a_way_out_is_in_no_loop():
    assert no_loop_even_if_bad(tool_agent(["one"] * 4 + ["good"], "Line 28."))


class Essay(TypedDict, total=False):
    draft: str
    feedback: str
    approved: bool
    attempts: int
    log: Annotated[list, operator.add]


def revision(draft, feedback, *, rounds=5, good=None, monitor=None):
    def write(state):
        turn = state.get("attempts", 0)
        return {"draft": draft(turn), "attempts": turn + 1, "log": ["wrote"]}

    def review(state):
        approved = state["attempts"] == good
        return {"approved": approved, "feedback": "Good." if approved else feedback(state)}

    def again(state):
        return END if state["approved"] or state["attempts"] >= rounds else "write"

    graph = StateGraph(Essay).add_sequence([write, review]).add_edge(START, "write")
    return verdict_on(graph.add_conditional_edges("review", again), {}, monitor)


@pytest.mark.parametrize("rounds", [6, 99], ids=["gives up", "recursion error"])
def test_a_revision_loop_is_blamed_on_the_draft_that_stopped_changing(rounds):
    verdict = revision(lambda n: f"Draft {'abc'[min(n, 2)]}", lambda s: "Shorter.", rounds=rounds)
    drafts = [step.index for step in verdict.run.steps if step.agent == "write"]
    assert (verdict.cause.category, verdict.cause.step) == ("loop", drafts[2])
    assert verdict.cause.related[0] == drafts[2]


def test_a_writer_that_ignores_varied_feedback_is_in_a_loop():
    verdict = revision(lambda n: "The same draft", lambda s: f"Mend {'vwxyz'[s['attempts'] - 1]}.")
    assert (verdict.cause.category, verdict.cause.step) == ("loop", 0)


@pytest.mark.parametrize("good", [5, None], ids=["approved", "out of rounds"])
def test_a_revision_loop_that_progresses_is_no_loop(good):
    assert no_loop_even_if_bad(revision(lambda n: f"Draft {n}", lambda s: "Revise.", good=good))


def test_the_same_draft_approved_in_the_end_is_no_loop():
    assert no_loop_even_if_bad(revision(lambda n: "One draft", lambda s: "Revise.", good=5))


class Work(TypedDict, total=False):
    items: list
    count: int
    results: Annotated[list, operator.add]


def counting(until, result):
    graph = StateGraph(Work).add_edge(START, "work")
    graph.add_node("work", lambda state: {"count": state.get("count", 0) + 1, "results": [result]})
    return graph.add_conditional_edges("work", lambda s: END if s["count"] >= until else "work")


def test_counting_is_a_loop_only_if_it_never_ends():
    assert no_loop_even_if_bad(verdict_on(counting(6, "tick"), {}))
    cause = verdict_on(counting(999, "tick"), {}).cause
    assert (cause.category, cause.step) == ("loop", 0)


def test_a_cursor_over_a_list_is_no_loop():
    assert no_loop_even_if_bad(verdict_on(counting(4, "not found"), {"items": list("abcd")}))


def test_equal_items_of_a_fan_out_are_no_loop():
    graph = StateGraph(Work).add_node("work", lambda item: {"results": ["not found"]})
    graph.add_conditional_edges(START, lambda state: [Send("work", {"count": 1})] * 4)
    assert no_loop_even_if_bad(verdict_on(graph, {}))


def test_retries_that_all_raise_are_blamed_for_the_error():
    @agent(role="tool")
    def fetch(url):
        raise OSError("down")

    def pipeline(url):
        for _ in range(4):
            with contextlib.suppress(OSError):
                return fetch(url)
        return None

    cause = FAILS.run(pipeline, "u").verdict.cause
    assert cause.agent == "fetch"
    assert "down" in cause.reason


class Job(TypedDict, total=False):
    status: str
    polls: int
    page: int


def polling(statuses):
    def poll(state):
        polls = state.get("polls", 0)
        return {"status": statuses[min(polls, len(statuses) - 1)], "polls": polls + 1}

    graph = StateGraph(Job).add_node(poll).add_edge(START, "poll")
    graph.add_conditional_edges(
        "poll", lambda state: END if state["status"] == "done" or state["polls"] > 7 else "poll"
    )
    return graph


def test_a_polling_node_is_a_loop_only_if_it_never_succeeds():
    assert no_loop_even_if_bad(verdict_on(polling(["pending"] * 5 + ["done"]), {}))
    assert verdict_on(polling(["pending"]), {}).cause.category == "loop"


def test_a_loop_is_found_inside_a_subgraph_and_beside_a_busy_branch():
    def page(state):
        return {"page": state.get("page", 0) + 10}

    graph = polling(["pending"]).add_node(page).add_edge(START, "page")
    graph.add_conditional_edges("page", lambda state: END if state["page"] > 90 else "page")
    outer = StateGraph(Job).add_node("inner", graph.compile()).add_edge(START, "inner")
    cause = verdict_on(outer, {}).cause
    assert (cause.agent, cause.category) == ("poll", "loop")


@pytest.mark.parametrize("rounds", [4, 99], ids=["gives up", "recursion error"])
def test_a_supervisor_that_keeps_sending_the_same_task_is_in_a_loop(rounds):
    def supervisor(state):
        return Command(goto=END if len(state["messages"]) > rounds else "researcher")

    def researcher(state):
        return {"messages": [AIMessage("Here is the museum's home page.")]}

    graph = StateGraph(MessagesState).add_node(supervisor).add_node(researcher)
    graph.add_edge(START, "supervisor").add_edge("researcher", "supervisor")
    verdict = verdict_on(graph, {"messages": [("user", "Which line?")]}, FAILS)
    assert (verdict.cause.agent, verdict.cause.category) == ("supervisor", "loop")
    assert verdict.cause.step == 2, "the first call of the researcher was needed"


def test_a_loop_is_found_in_an_imported_chat(tmp_path):
    messages = [{"role": "user", "content": "Which line is oldest?"}]
    for number in range(4):
        call = {"id": f"c{number}", "function": {"name": "search", "arguments": '{"q": "tram"}'}}
        messages += [
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "content": "No results."},
        ]
    messages.append({"role": "assistant", "content": "I could not find it."})
    (tmp_path / "chat.json").write_text(json.dumps(messages))
    (run,) = read(tmp_path / "chat.json")
    cause = Monitor().diagnose(run).cause
    assert (cause.step, cause.category) == (0, "loop")


def test_retrying_through_a_failing_tool_is_blamed_on_the_tool():
    ask, fetch = returning("ask", "trams", role="agent"), returning("fetch", "Error: refused")

    def pipeline(text):
        for _ in range(4):
            text = fetch(ask(text))
        return text

    cause = Monitor().run(pipeline, "q").verdict.cause
    assert (cause.agent, cause.step) == ("fetch", 1)


def test_an_error_on_its_way_out_of_a_recursion_is_no_loop():
    note = returning("note", None)

    @agent
    def descend(depth):
        note("going down")
        return descend(depth - 1) if depth else 1 / 0

    with pytest.raises(ZeroDivisionError) as raised:
        Monitor().run(descend, 6)
    assert not loops_in(verdict_of(raised.value))


def test_one_fruitless_lookup_for_each_item_of_real_work_is_no_loop():
    override, send = returning("override", "not found"), returning("send", "sent", role="agent")
    result = Monitor().run(lambda: [(override("footer"), send(to)) for to in "abcd"])
    assert no_loop_even_if_bad(result.verdict)


def test_values_that_the_record_does_not_hold_are_never_the_same():
    look_up = returning("look_up", "not found")
    verdict = Monitor().run(lambda: [look_up(object()) for _ in range(4)]).verdict
    assert no_loop_even_if_bad(verdict)
    blank = "<culpable:cut not in the trace>"
    assert no_loop_even_if_bad(Monitor().diagnose(conversation(*[(n, blank) for n in "ab" * 5])))
