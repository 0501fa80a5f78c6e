import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.graph import START, MessagesState, StateGraph
from tests.adapters.langchain.scripted import says

from culpable import Monitor, Run, Step, agent, grounded
from culpable_adapters.langgraph import watch


def step(given, said):
    return Step(index=0, agent="writer", input=given, output=said)


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"total": 1200}, "That comes to $1,200.00."),
        ("It is $1,200.00", {"total": 1200}),
        ({"total": 1200.5}, "1.200,50 EUR, or USD1200.50"),
        ({"total": 1200}, "1 200 euros, or 1.2k"),
        ({"total": 1234567}, "About 1.2 million, or 12,34,567 rupees"),
        ({"amount_cents": 1999}, "We refunded $19.99."),
        ({"rate": 0.15}, "A 15% discount"),
        ("15 percent off", {"rate": 0.15}),
        ({"pi": 3.14159, "tiny": 1e-07}, ["3.14", "1e-07", ".0000001"]),
        ({"balance": -40}, "You owe 40."),
        ("within thirty days, for two hundred and forty-five euros", "A 30-day window, 245 EUR"),
        ({"days": [3, 5]}, "In 3-5 days, or 3\u20135"),
        ({"kg": 25, "w": 1920, "h": 1080}, "25kg, 1920x1080"),
        ("2024-03-05T16:00:00Z", "On March 5th, 2024 at 4 pm, the 5th, in 2024"),
        (
            "2024-03-05",
            "5 March 2024; 05/03/2024; 3/5/24; 5.3.2024; Mar. 5; March 2024; 5-Mar-2024",
        ),
        ("the 5th of March, 2024", {"due": "2024-03-05"}),
        ({"from": "2024-03-05", "to": "2024-03-09"}, "March 5-9, 2024"),
        ("Open 10:00 to 16:30", "From 10 a.m. until 4:30pm"),
        ("Open 9 to 5 pm", "From 9 am to 17:00"),
        ("Order ORD-4417", "Order #4417, that is ord_4417"),
        ("about order 4417", "Order-4417"),
        ("Call 5551234567", "Call (555) 123-4567."),
        ("Call 555-123-4567", "Call 5551234567."),
        ("Use v2.14.4 on 10.0.0.12", "Version 2.14.4 on 10.0.0.12."),
        ("See https://Shop.example/a_(b)/", "[Here](http://www.shop.example/a_(b)#top)."),
        ("See shop.example/help", "At https://shop.example/help, or https://shop.example."),
        ("Mail Ada@shop.example", "Write to ada@shop.example."),
        ("Reset it", "1. Unplug it\n2) Wait [1]\n**3.** Done\n## 4. Notes\nStep 5: relax, 24/7"),
        ("Reset it", "Do this: (1) unplug it, (2) wait. B2B, Q3, mp3 and 2FA are words."),
        ({"orders": ["a", "b", "c"]}, "You have 3 orders."),
        ({"ORD-4417": "late"}, {"late": ["ORD-4417"], "done": True, "note": None}),
        ('{"text": "Window:\\n30 days"}', "30 days"),
        ("hi", {"text": "Here it is.", "file": "<culpable:bytes 4096>"}),
        ({"total": 19.99}, "It is about 20 dollars."),
        ({"kg": 12.4}, "It weighs 12 kg."),
        ({"visitors": 4180}, "Around 4,200 came."),
        ("Day,Low,High\n2024-03-05,100,210.50", "It ran from 100 to $210.50 on March 5."),
        ("item,price\nlamp,40\ndesk,125\nmat,18\nrug,61", "The 4 items total 244."),
        ("| item | price |\n|---|---|\n| lamp | 40 |\n| desk | 125 |", "They cost 165."),
        ("A lamp is $40, and postage $5.", "You owe $45, or $35 more than postage."),
        ({"price": 120, "tax_rate": 0.08}, "With tax it is $129.60."),
        ("30 of 120 parcels were late.", "That is 25%."),
        ([{"state": "late"}, {"state": "sent"}, {"state": "late"}], "You have 2 late orders."),
        ("It takes 90 minutes, over 10 km.", "It takes 1.5 hours, over 6.2 miles."),
        ("From 2024-03-05 to 2024-03-09", "That is 4 nights."),
        ({"sent": 1709654400000}, "Sent on March 5, 2024 at 4 pm."),
        ("Released: 2021, June", "It came out in June 2021."),
        ({"phone": "+442079460123"}, "Call 020 7946 0123."),
        ({"card": "5555444433331111"}, "The card that ends in 1111, or ****1111."),
        ("Export it", "Use UTF-16, ISO 8601 dates and a SHA-256 sum."),
        ("Reset it", "Try 2 things:\n- unplug it\n- wait"),
        ("Reset it", "There are 3 ways: a pin, a menu or a call."),
        ("Reset it", "One of two options may work one day."),
        ({"total": 48210.5}, "Le solde est de 48 210,50 \u20ac, soit 48,2 k\u20ac."),
        ("Solde : 48 210,50 \u20ac", {"total": 48210.5}),
        ("Rows: 100 200 300", "They are 300, 200 and 100."),
        ({"rooms": 3, "rate": 120}, "Book 3 120-euro rooms."),
        ("2030-06-04T15:30", "Le 4 juin 2030 \u00e0 15h30."),
        ("2030-06-04T15:30", "2030\u5e746\u67084\u65e515\u664230\u5206\u306b"),
        ({"units": 127000}, "\u306f12\u4e077000\u500b\u300112.7\u4e07\u300112\u4e077\u5343"),
        ({"yen": 120000000}, "1\u51042000\u4e07\u5186"),
        ({"units": 340}, "\uff13\uff14\uff10\u500b"),
        ("\u6ce8\u6587ORD-4417\u306f3\u4e075000\u5186", "ORD-4417 is 35,000 yen."),
        ("Shorten it", [{"type": "remove", "id": "5f1c-77a0-4b21", "response_metadata": {}}]),
        ("21 days", "You have twenty-one days, or three weeks."),
    ],
)
def test_another_spelling_is_no_invention(given, said):
    assert grounded(step(given, said)) is True


@pytest.mark.parametrize(
    ("given", "said", "named"),
    [
        ("30 days", "You have 90 days.", "90"),
        ("30 days", "A 90-day window", "90"),
        ("30 days", "It is 3.", "3"),
        ({"total": 1200}, "$120, or $1,200.50", "$120, $1,200.50"),
        ({"total": 1200}, "$200", "$200"),
        ({"total": 19.99}, {"total": 20}, "20"),
        ("1.2 million", "1.2 billion", "1.2 billion"),
        ({"docs": ["a", "b", "c"]}, "It ships in 3 days.", "3"),
        ("2024-01-30", "Within 30 days", "30"),
        ("2024-03-05", "On March 6, 2024", "March 6, 2024"),
        ("2024-03-05", "On 5 March 2025", "5 March 2025"),
        ("2024-03-05", "On 2024-05-03", "2024-05-03"),
        ("Open at 10:00", "Open at 10 pm", "10 pm"),
        ("ORD-4417", "INV-4417 and ORD-441", "INV-4417, ORD-441"),
        ("hi", "550e8400-e29b-41d4-a716-446655440000", "550e8400-e29b-41d4-a716-446655440000"),
        ("550e8400-e29b-41d4-a716-446655440000", "It costs 550", "550"),
        (
            "https://shop.example/help",
            "(https://shop.example/refund).",
            "https://shop.example/refund",
        ),
        ("https://shop.example.org", "https://shop.example", "https://shop.example"),
        ("ada@shop.example", "bob@shop.example", "bob@shop.example"),
        ({"total": 48210.5}, "Il reste 42 810,50 \u20ac.", "42 810,50"),
        ({"units": 127000}, "\u306f12\u4e078000\u500b", "12\u4e078000"),
        ("2030-06-04", "2030\u5e746\u67089\u65e5", "2030\u5e746\u67089\u65e5"),
        ("2030-06-04", "Le 19 juin 2030.", "19"),
        ("Steps", "1. Pay 45 euros", "45"),
        ("30 days", "You have forty-five days.", "forty-five"),
        ("30 days", "You have two years.", "two"),
        ("30 days, or $90", "You have 90 days.", "90"),
        ("3 lamps, 30 days", "You have 90 days.", "90"),
        ({"price": 2.99}, "It ships in 3 days.", "3"),
        ("It takes 85 days.", "It takes up to 90 days.", "90"),
        ("A lamp is $40, and postage $5.", "You owe $46.", "$46"),
        ("item,price\nlamp,40\ndesk,125", "The desk is $152.", "$152"),
        ({"card": "5555444433331111"}, "The card that ends in 4444.", "4444"),
        ({"phone": "+442079460123"}, "Call 555 0199.", "555, 0199"),
        (" ".join(f"${n}" for n in range(100, 400, 7)), "It is $507.", "$507"),
    ],
)
def test_an_invented_value_is_named(given, said, named):
    with pytest.raises(AssertionError) as failure:
        grounded(step(given, said))
    assert str(failure.value) == f"not in the input or any tool result: {named}"


def test_a_tools_result_grounds_a_value_and_its_arguments_do_not():
    @agent(role="tool")
    def look_up(order):
        return {"total": 1200}

    @agent(checks=[grounded])
    def answer(template):
        return template.format(order="ORD-4417", **look_up("ORD-4417"))

    assert Monitor().run(answer, "You paid {total}.").verdict.status == "passed"
    cause = Monitor().run(answer, "You paid {total} for {order}.").verdict.cause
    assert (cause.category, cause.reason.split(": ")[-1]) == ("grounded", "ORD-4417")


def test_the_bookkeeping_of_messages_neither_claims_nor_grounds():
    usage = {"input_tokens": 90, "output_tokens": 12, "total_tokens": 102}
    call = {"name": "policy", "args": {"limit": 10}, "id": "call_8812"}

    @agent(checks=[grounded])
    def answer(messages, days):
        return [
            AIMessage("", tool_calls=[call], id="run-77", usage_metadata=usage),
            ToolMessage("30 days", tool_call_id="call_8812"),
            AIMessage(f"You have {len(days)} days.", response_metadata={"model": "gpt-4.1"}),
        ]

    history = [HumanMessage("How long?"), AIMessage("Wait.", usage_metadata=usage)]
    assert Monitor().run(answer, history, "x" * 30).verdict.status == "passed"
    assert Monitor().run(answer, history, "x" * 90).verdict.cause.reason.endswith(": 90")


def test_an_input_that_was_cut_proves_no_invention():
    with pytest.raises(LookupError, match="too large"):
        grounded(step("Long page <culpable:cut 90000 characters>", "90 days"))


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ("30 days", None),
        (None, "30 days"),
        ("30 days", "<culpable:bytes 4096>"),
        ("30 days", "30 days <culpable:cut 9000 characters>"),
        ("30 days", {"reply": "<culpable:redacted>"}),
        ({"policy": "<culpable:redacted>"}, "90 days"),
        ("<culpable:cut not in the trace>", "<culpable:cut not in the trace>"),
    ],
)
def test_a_value_that_is_not_on_record_makes_a_gap(given, said):
    run = Run(id="saved", steps=(step(given, said),))
    verdict = Monitor().diagnose(run, agents={"writer": agent(checks=[grounded])})
    assert verdict.status == "unchecked"
    assert [check.status for check in verdict.checks] == ["skipped"]


def checked(node):
    graph = StateGraph(MessagesState).add_node("answer", node).add_edge(START, "answer").compile()
    app = watch(graph, agents={"answer": agent(checks=[grounded])})
    return app.invoke({"messages": [("user", "I am free at 9:00. How long?")]}).verdict


def test_a_prompt_grounds_a_value():
    def node(state):
        prompt = [("system", "Returns take 30 days."), *state["messages"]]
        return {"messages": [says("You have 30 days.").invoke(prompt)]}

    assert checked(node).status == "passed"


def test_its_own_models_reply_grounds_nothing_even_in_a_later_prompt():
    def node(state):
        draft = says("You have 90 days.").invoke(state["messages"])
        return {"messages": [says("Yes, 90 days.").invoke(f"Shorten: {draft.content}")]}

    assert checked(node).cause.reason.endswith(": 90")


def test_the_result_of_an_agent_inside_it_grounds_a_value():
    policy = agent(name="policy")(lambda question: "30 days")
    answer = agent(name="answer", checks=[grounded])(lambda q: f"You have {policy(q)}.")
    assert Monitor().run(answer, "How long?").verdict.status == "passed"


def test_a_calls_arguments_are_claims_but_its_settings_are_not():
    def calling(**arguments):
        call = {"name": "send", "args": arguments, "id": "1"}
        return checked(lambda state: {"messages": [AIMessage("", tool_calls=[call])]})

    assert calling(body="See you at 9 am.", limit=50, query="slots 2031").status == "passed"
    assert calling(body="See you at 10:15.").cause.reason.endswith(": 10:15")
    assert calling(amount=8).cause.reason.endswith(": 8")


def test_a_result_that_echoes_an_invented_argument_does_not_ground_it():
    call = {"name": "refund", "args": {"amount": 48.5}, "id": "1"}
    turn = [AIMessage("", tool_calls=[call]), ToolMessage("Paid 48.50", tool_call_id="1")]
    assert checked(lambda state: {"messages": turn}).cause.reason.endswith(": 48.5")
