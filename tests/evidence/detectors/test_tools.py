import asyncio
import json
from typing import TypedDict

import agents as sdk
import mcp_types
import pytest
from agents.mcp import MCPServer
from agents.testing import ScriptedModel, assistant_message, function_call
from langchain.agents import create_agent
from langchain.agents.structured_output import ToolStrategy
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import MessagesState
from langgraph.types import Command, interrupt
from pydantic import BaseModel
from tests.evidence.detectors.kit import asker, calls, chat_model, disliked, finding, line

from culpable import Monitor, agent, read
from culpable_adapters.langgraph import watch
from culpable_adapters.openai_agents import Runner

sdk.set_tracing_disabled(True)


def worked(*replies, request="Please see to order A.", **results):
    """The verdict on an agent whose tools give these results, or a list's items in turn."""

    def tool(name, result):
        turns = iter(result if isinstance(result, tuple) else [result] * 9)
        schema = {"type": "object", "properties": {}}
        return StructuredTool(
            name=name, description=name, args_schema=schema, func=lambda **_: next(turns)
        )

    graph = create_agent(chat_model(*replies), [tool(*each) for each in results.items()])
    return watch(graph).invoke({"messages": [("user", request)]}).verdict


def only_warned(verdict):
    """The warnings of a run that has no cause, even after a thumbs-down."""
    assert verdict.cause is None and disliked(verdict).cause is None
    return [(each.agent, each.category) for each in verdict.warnings]


def given(result, name="search", **options):
    source = agent(name=name, **{"role": "tool"} | options)(lambda question: result)
    draft = agent(name="draft")(lambda found: "Most shops allow it.")
    return Monitor().run(lambda question: draft(source(question)), "May I?").verdict


@pytest.mark.parametrize(
    "result",
    [
        {"success": False, "message": "the index is locked"},
        '{"ok": false, "error": "ratelimited"}',
        {"status_code": 503, "body": "try later"},
        {"exit_code": 127, "stdout": "", "stderr": "pdftotext: not found"},
        {"isError": True, "content": [{"type": "text", "text": "no such table"}]},
        "cat: x: No such file\n[Command failed with exit code 1]",
        "Failed to fetch the page: connection refused",
        "Request timed out after 30 s",
        "Failed to send email: 550 mailbox unavailable",
    ],
)
def test_an_error_in_any_tools_idiom_is_a_fault(result):
    assert finding(given(result)) == ("fault", "search", "tool_error")


@pytest.mark.parametrize(
    "result",
    [
        {"exit_code": 1, "stdout": "< a\n> b", "stderr": ""},
        {"job": "J1", "success": False, "message": "out of paper"},
        {"status": "failed", "payment": "P1"},
        "Failed to impress, the lamp was dropped from the range.",
        "Access denied errors mean that a key has expired.",
        "<html><title>Returns</title>" + "Error 404 pages are rare here. " * 80,
        ["403 Forbidden", "Goods can be returned. " * 30],
        {"results": [], "related": ["Returns"]},
        "No errors found.",
    ],
)
def test_a_result_that_only_looks_like_trouble_is_quiet(result):
    assert finding(given(result)) is None


@pytest.mark.parametrize("options", [{}, {"role": "agent"}])
@pytest.mark.parametrize(
    ("result", "category"),
    [
        ([], "nothing_found"),
        ('{"results": [], "took": 3}', "nothing_found"),
        ("No relevant documents were found.", "nothing_found"),
        ("<html><head><title>403 Forbidden</title>", "error_page"),
        ({"pages": ["Just a moment... Enable JavaScript and cookies to continue"]}, "error_page"),
    ],
)
def test_a_look_up_that_brought_nothing_of_use_is_a_sign(result, category, options):
    assert finding(given(result, **options)) == ("sign", "search", category)


def test_an_empty_list_from_a_step_that_looks_for_faults_is_good_news():
    assert finding(given([], name="find_errors")) is None
    assert finding(given({"problems": []}, name="review", role="agent")) is None


def test_an_agent_that_gives_an_errors_text_for_its_work_is_a_sign():
    verdict = given({"report": "Error generating the report: quota"}, name="write", role="agent")
    assert finding(verdict) == ("sign", "write", "swallowed_error")


def test_an_empty_search_is_no_sign_beside_a_fruitful_one_or_before_an_action():
    twice = calls("search", q="lamp rules"), calls("search", q="returns"), "Yes."
    assert finding(worked(*twice, search=("[]", "Any time."))) is None
    probe = calls("list_refunds", order="A"), calls("refund", order="A"), "Done."
    assert finding(worked(*probe, list_refunds="[]", refund="Paid.")) is None


DOWN = "Error: the database is unavailable"


def test_an_error_that_the_model_saw_is_a_fault_only_if_nothing_came_of_it():
    ask = calls("look_up", order="A")
    assert finding(worked(ask, "Sorry, I cannot see it.", look_up=DOWN)) == (
        "fault",
        "look_up",
        "tool_error",
    )
    around = worked(ask, calls("archive", q="A"), "It shipped.", look_up=DOWN, archive="Shipped.")
    assert only_warned(around) == [("look_up", "tool_error")]
    again = worked(ask, calls("look_up", order="A"), "It shipped.", look_up=(DOWN, "Shipped."))
    assert (finding(again), again.bystanders[0].excuse) == (None, "recovered")


def test_a_call_that_worked_beside_a_failed_one_is_nothing_that_came_of_it():
    both = {"tool_calls": [*calls("look_up")["tool_calls"], *calls("weather")["tool_calls"]]}
    assert worked(both, "Hm.", look_up=DOWN, weather="Fine.").cause.agent == "look_up"


@pytest.mark.parametrize("after", [[], [{"role": "user", "content": "Then never mind."}]])
def test_an_error_is_a_sign_once_the_user_has_spoken_again(tmp_path, after):
    ask = calls("look_up")
    result = {"role": "tool", "tool_call_id": ask["tool_calls"][0]["id"], "content": DOWN}
    chat = [{"role": "user", "content": "Where is it?"}, {"role": "assistant"} | ask, result]
    (tmp_path / "chat.json").write_text(
        json.dumps([*chat, {"role": "assistant", "content": "Hm."}, *after])
    )
    verdict = Monitor().diagnose(next(read(tmp_path)))
    if after:
        assert only_warned(verdict) == [("look_up", "Error")]
    else:
        assert finding(verdict) == ("fault", "look_up", "Error")


def test_a_proper_refusal_that_was_passed_on_warns_and_is_never_the_cause():
    no = "Error: a final sale cannot be refunded"
    verdict = worked(calls("refund", order="A"), "Sorry, that cannot be refunded.", refund=no)
    assert [each.category for each in verdict.warnings] == ["tool_refusal"]
    assert (disliked(verdict).cause, disliked(verdict).suspects[0].agent) == (None, "refund")
    assert worked(calls("refund", order="A"), "All set!", refund=no).cause.agent == "refund"


@pytest.mark.parametrize(
    ("request_", "error", "reply", "found"),
    [
        ("Where is B-503?", "Error: no order B-503", "I cannot find B-503.", "tool_refusal"),
        ("Where is b 503?", "Error: not found", "Sorry, there is none.", "tool_refusal"),
        ("Wo ist B-503?", "Error: B-503 unbekannt", "Stimmt die Nummer?", "tool_error"),
        ("Where is B-503?", "Error: no order B-503", "B-503 is on its way.", None),
        ("Where is B-503?", "Error: timeout on B-503", "Sorry, I cannot see it.", None),
        ("Where is my lamp?", "Error: no order B-503", "I cannot find it.", None),
    ],
)
def test_a_no_to_the_users_own_value_only_warns_if_it_is_passed_on(request_, error, reply, found):
    verdict = worked(calls("look_up", order="B-503"), reply, request=request_, look_up=error)
    assert (verdict.cause is None) == bool(found)
    assert [each.category for each in verdict.warnings] == [found] * bool(found)


def test_an_invented_id_under_which_nothing_is_found_is_one_warning():
    verdict = worked(calls("look_up", order_id="B-7710"), "There is none.", look_up="[]")
    assert [each.category for each in verdict.warnings] == ["invented_argument"]


def test_code_that_words_a_tools_no_for_the_user_has_passed_it_on():
    look_up = agent(name="look_up", role="tool")(lambda order: {}[order])

    @agent
    def desk(order):
        try:
            return look_up(order)
        except KeyError:
            return f"Sorry, we have no order {order}."

    verdict = Monitor().run(desk, "B-7710").verdict
    assert (verdict.cause, [each.category for each in verdict.warnings]) == (None, ["tool_refusal"])


@pytest.mark.parametrize(
    ("result", "category"),
    [([], "nothing_found"), ("<title>403 Forbidden</title>", "error_page"), (DOWN, "tool_error")],
)
def test_a_result_that_is_only_passed_on_is_one_finding(result, category):
    index = agent(name="query_index", role="tool")(lambda question: result)
    search = agent(name="search", role="tool")(lambda question: index(question))
    rerank = agent(name="fetch_best")(lambda pages: pages)
    verdict = (
        Monitor().run(lambda question: f"So: {len(rerank(search(question)))}", "May I?").verdict
    )
    found = [each for each in (verdict.cause, *verdict.secondary, *verdict.warnings) if each]
    assert [(each.agent, each.category) for each in found] == [("query_index", category)]


def test_an_agent_that_rewords_a_search_in_vain_gets_one_warning():
    def researcher(*queries):
        search = StructuredTool.from_function(lambda query: "[]", name="search", description="Web.")
        replies = [calls("search", query=query) for query in queries]
        return create_agent(chat_model(*replies, "I found nothing."), [search])

    graph = line(
        MessagesState,
        sales=researcher("Acme revenue", "Acme accounts", "Acme"),
        staff=researcher("Acme headcount"),
    )
    verdict = watch(graph).invoke({"messages": [("user", "How big is Acme?")]}).verdict
    searches = [step.index for step in verdict.run.steps if step.agent == "search"]
    assert [each.step for each in verdict.warnings] == [searches[0], searches[3]]


def test_a_blank_that_is_only_passed_on_is_one_warning():
    draft = agent(name="draft")(lambda question: " ")
    polish = agent(name="polish")(lambda text: text)
    verdict = Monitor().run(lambda question: polish(draft(question)), "May I?").verdict
    assert [each.agent for each in verdict.warnings] == ["draft"]


def test_a_look_for_a_file_that_is_then_created_is_quiet():
    def run(path):
        script = calls("read_file", path="a.md"), calls("write_file", path=path), "Saved."
        return worked(*script, read_file="Error: file not found", write_file="Written.")

    assert finding(run("a.md")) is None
    assert only_warned(run("b.md")) == [("read_file", "tool_error")]


def sdk_verdict(call, **options):
    model = ScriptedModel([[call], [assistant_message("Done.")]])
    return asyncio.run(Runner().run(sdk.Agent("billing", model=model, **options), "Hi.")).verdict


@pytest.mark.parametrize("failed", [True, False])
def test_an_mcp_servers_error_flag_is_heard(failed):
    class Server(MCPServer):
        name = "shop"
        connect = cleanup = list_prompts = get_prompt = None

        async def list_tools(self, *_, **__):
            return [mcp_types.Tool(name="look_up", input_schema={"type": "object"})]

        async def call_tool(self, *_, **__):
            text = mcp_types.TextContent(type="text", text="Order A is on hold")
            return mcp_types.CallToolResult(content=[text], is_error=failed)

    verdict = sdk_verdict(function_call("look_up", {}, call_id="1"), mcp_servers=[Server()])
    assert finding(verdict) == (("fault", "look_up", "MCPToolError") if failed else None)


def test_arguments_that_an_sdk_tool_refuses_are_its_callers():
    @sdk.function_tool
    def refund(amount: int) -> str:
        raise ConnectionError("the ledger is down")

    cause = sdk_verdict(
        function_call("refund", {"amount": "ten"}, call_id="1"), tools=[refund]
    ).cause
    assert (cause.place, cause.problems[0].path) == ("billing -> refund", "amount")
    inside = sdk_verdict(function_call("refund", {"amount": 0}, call_id="1"), tools=[refund]).cause
    assert inside.place == "refund"


async def test_a_timeout_that_was_swallowed_is_a_sign_and_a_lost_race_is_none():
    @agent
    async def retrieve(seconds):
        await asyncio.sleep(seconds)
        return "A page."

    async def impatient():
        try:
            return await asyncio.wait_for(retrieve(9), 0.01)
        except TimeoutError:
            return "I do not know."

    async def hedged():
        tasks = [asyncio.create_task(retrieve(each)) for each in (0.2, 9)]
        done, (slow,) = await asyncio.wait(tasks, return_when="FIRST_COMPLETED")
        slow.cancel()
        await asyncio.wait([slow])
        return done.pop().result()

    assert finding((await Monitor().arun(impatient)).verdict) == ("sign", "retrieve", "timeout")
    assert finding((await Monitor().arun(hedged)).verdict) is None


@pytest.mark.parametrize(
    ("replies", "claimed"),
    [
        (["I have refunded your order."], True),
        (["Your refund has been issued."], True),
        ([calls("look_up"), "Done: the order has been refunded."], True),
        ([calls("refund"), "I have refunded your order."], False),
        (["Once I have refunded it, you get a mail."], False),
        (["I have not refunded it yet."], False),
        (["I have created a summary for you."], False),
        ([calls("history"), "It has been refunded already."], False),
    ],
)
def test_an_action_that_was_claimed_and_never_taken_is_a_sign(replies, claimed):
    verdict = worked(*replies, refund="Paid.", look_up="Shipped.", history="Refunded in May.")
    assert finding(verdict) == (("sign", "model", "claimed_action") if claimed else None)


@pytest.mark.parametrize(
    ("reply", "claimed"), [("I have refunded your order.", True), ("I have escalated it.", False)]
)
def test_a_handoff_excuses_no_claim_but_that_of_a_handoff(reply, claimed):
    verdict = worked(calls("transfer_to_refund"), reply, transfer_to_refund="Over.", refund="Paid.")
    assert finding(verdict) == (("sign", "model", "claimed_action") if claimed else None)


@pytest.mark.parametrize("acted", [False, True])
def test_a_claim_in_a_structured_answer_counts_too(acted):
    class Answer(BaseModel):
        message: str

    def refund() -> str:
        """Pay the money back."""
        return "Paid."

    replies = [calls("refund")] * acted + [calls("Answer", message="I have refunded your order.")]
    graph = create_agent(chat_model(*replies), [refund], response_format=ToolStrategy(Answer))
    verdict = watch(graph).invoke({"messages": [("user", "Please see to order A.")]}).verdict
    assert finding(verdict) == (None if acted else ("sign", "model", "claimed_action"))


@pytest.mark.parametrize(
    ("made", "repeated"),
    [
        ([("send_email", "Ann"), ("send_email", "Ann")], True),
        ([("write_email", "Ann"), ("write_email", "Ann")], True),
        ([("write_file", "a.txt"), ("write_file", "a.txt")], False),
        ([("send_email", "Ann"), ("send_email", "Bo")], False),
        ([("get_order", "A"), ("get_order", "A")], False),
        ([("book", "A"), ("cancel", "A"), ("book", "A")], False),
    ],
)
def test_the_same_action_twice_is_a_sign_on_the_model_that_asked_again(made, repeated):
    tools = dict.fromkeys((name for name, _ in made), "Fine.")
    verdict = worked(*(calls(name, to=to) for name, to in made), "Done.", **tools)
    assert finding(verdict) == (("sign", "model", "repeated_action") if repeated else None)


@pytest.mark.parametrize("before_the_pause", [True, False])
def test_an_action_that_a_resume_repeats_is_a_fault(before_the_pause):
    class State(TypedDict):
        paid: str

    charge = agent(name="charge", effects=True)(lambda amount: "Paid.")

    def pay(state):
        paid = charge(20) if before_the_pause else None
        interrupt("Go on?")
        return {"paid": paid or charge(20)}

    app, thread = watch(line(State, InMemorySaver(), pay=pay)), {"configurable": {"thread_id": "1"}}
    app.invoke({"paid": ""}, thread)
    verdict = app.invoke(Command(resume=True), thread).verdict
    assert finding(verdict) == (
        ("fault", "charge", "repeated_action") if before_the_pause else None
    )


@pytest.mark.parametrize(
    ("name", "arguments", "result", "is_empty"),
    [
        ("ResearchComplete", {}, {}, False),
        ("grep", {"pattern": "token"}, "No matches found", False),
        ("search", {"query": "kettles"}, "Found 0 result(s) for 'kettles'", True),
        ("list_orders", {}, [], True),
    ],
)
def test_only_a_tool_that_sought_something_can_find_nothing(name, arguments, result, is_empty):
    verdict = worked(calls(name, **arguments), "That is all.", **{name: result})
    assert finding(verdict) == (("sign", name, "nothing_found") if is_empty else None)


@pytest.mark.parametrize(
    ("pages", "is_error"),
    [
        (["Attention Required! | Cloudflare"], True),
        (["Error fetching the page: timed out"], True),
        (["Kettles boil water.\nError 503: is shown when one runs dry."], False),
        (["Attention Required! | Cloudflare", "Kettles boil water."], False),
    ],
)
def test_an_error_under_a_search_tools_own_labels_is_an_error_page(pages, is_error):
    found = "".join(f"## Kettles\nURL: https://a.example/k\n\nCONTENT:\n{p}\n---\n" for p in pages)
    assert finding(given(found)) == (("sign", "search", "error_page") if is_error else None)


@pytest.mark.parametrize(
    ("asked", "result", "place"),
    [
        ("ORD-48231", "Error: no such order", "parse -> look_up"),
        ("ORD-48213", "Error: no such order", "look_up"),
        ("ORD-48231", "Error: the database is locked", "look_up"),
    ],
)
def test_an_id_that_a_tool_did_not_know_is_the_fault_of_whoever_changed_it(asked, result, place):
    parse = agent(name="parse")(lambda text: {"order_id": asked})
    look_up = agent(name="look_up", role="tool")(lambda order: result)
    verdict = Monitor().run(lambda text: look_up(parse(text)), "Where is ORD-48213?").verdict
    assert verdict.cause.place == disliked(verdict).cause.place == place
    assert len(disliked(verdict).checks) <= len(verdict.checks) + 1


def test_an_unknown_id_that_a_later_call_put_right_is_no_fault():
    results = iter(["Error: no such order", "It has shipped."])
    look_up = agent(name="look_up", role="tool")(lambda order_id: next(results))
    parse = agent(name="parse")(lambda text: "ORD-48231")

    def support(text):
        look_up(parse(text))
        return look_up("ORD-48213")

    assert Monitor().run(support, "Where is ORD-48213?").verdict.cause is None


def test_an_old_error_that_a_step_only_copies_is_not_its_own():
    history = [{"role": "tool", "content": "Error: try fewer"}, {"role": "tool", "content": "Fine"}]
    collect = agent(name="collect")(lambda messages: {"notes": [m["content"] for m in messages]})
    assert finding(Monitor().run(collect, history).verdict) is None


@pytest.mark.parametrize(("name", "is_sent"), [("write_email", True), ("write_file", False)])
def test_a_blank_in_a_message_that_a_tool_sent_is_a_sign(name, is_sent):
    verdict = worked(calls(name, text="Dear Ann. Yours, [Your Name]"), "Done.", **{name: "Fine."})
    assert finding(verdict) == (("sign", "model", "unfilled_answer") if is_sent else None)


@pytest.mark.parametrize("offers_a_tool", [True, False])
def test_an_agent_that_is_named_for_a_deed_has_not_done_it_if_it_had_a_tool_for_it(offers_a_tool):
    ask = asker("I have refunded your order.")
    tools = [{"type": "function", "function": {"name": "refund_order"}}]
    options = {"tools": tools} if offers_a_tool else {}
    desk = agent(name="refund_desk")(lambda request: ask(request, **options))
    found = finding(Monitor().run(desk, "Please see to order A.").verdict)
    assert found == (("sign", "refund_desk", "claimed_action") if offers_a_tool else None)


def test_a_look_up_that_was_given_an_empty_result_is_not_named_for_it_again():
    search = agent(name="search")(lambda query: {"documents": []})
    rerank = agent(name="rerank")(lambda documents, query: {"results": []})
    verdict = Monitor().run(lambda query: rerank(**search(query), query=query), "tides").verdict
    assert [(each.agent, each.category) for each in verdict.warnings] == [
        ("search", "nothing_found")
    ]
