import json
from typing import TypedDict

import pytest
from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.graph import START, StateGraph
from tests.adapters.langchain.scripted import says
from tests.adapters.openai.wire import Wire

from culpable import Monitor, Run, Signal, Step, agent, grounded, read
from culpable_adapters.langgraph import watch
from culpable_adapters.openai import wrap

POLICY, MISCOPIED = "Returns are accepted for 14 days.", "Returns are accepted for 60 days."


def disliked(run, comment=None):
    said = [Signal(kind="comment", value=comment)] if comment else []
    return Monitor().diagnose(run, signals=[Signal(kind="rating", value=0), *said])


def blamed(run, comment=None):
    cause = disliked(run, comment).cause
    return cause and (cause.agent, cause.category)


def ask(reply, *messages):
    sent = [{"role": role, "content": text} for role, text in messages]
    completion = wrap(Wire(reply).client()).chat.completions.create(model="m", messages=sent)
    return completion.choices[0].message.content


def by_model(source, reply, question="What should I know?", name="draft"):
    """A look-up, an agent whose model words what was found, and one that passes that on."""
    retrieve = agent(name="retrieve")(lambda question: source)
    draft = agent(name=name)(lambda found: ask(reply, ("user", f"{question}\n{found}")))
    send = agent(name="send")(lambda text: f"Hello! {text}")
    return Monitor().run(lambda question: send(draft(retrieve(question))), question).run


def by_code(source, output, name="middle"):
    first = agent(name="first")(lambda question: source)
    middle = agent(name=name)(lambda found: output)
    last = agent(name="last")(lambda value: f"Hello! {value}")
    return Monitor().run(lambda question: last(middle(first(question))), "Well?").run


def with_tool(request, result, *replies):
    @tool
    def look_up(order_id: str = "", amount: float = 0, limit: int = 0, request_id: str = "") -> str:
        """Finds an order."""
        return result

    graph = create_agent(says(*replies), [look_up])
    return watch(graph).invoke({"messages": [("user", request)]}).run


@pytest.mark.parametrize(
    ("source", "reply"),
    [
        ("Returns are accepted for 14 days.", "Good news. Returns are accepted for 60 days."),
        ("The dam gives 357 MW and opened in 1998.", "Since 1998 it has given 375 MW."),
        ({"customer": "Ada", "total": 340}, "Your total is $430."),
        ({"total": 12480.5}, '{"total": 12840.5}'),
        ({"total": 12480.5}, "Offen sind 12.840,50 EUR."),
        ("The parcel is PKG-20931.", "Your parcel is PKG-29031."),
        ("See https://shop.example/returns for it.", "See https://shop.example/refunds."),
    ],
)
def test_a_value_that_a_model_changed_is_laid_on_its_agent(source, reply):
    assert blamed(by_model(source, reply)) == ("draft", "changed_value")


def test_a_changed_value_only_warns_until_the_run_is_known_to_be_bad():
    run = by_model(POLICY, MISCOPIED)
    verdict = Monitor().diagnose(run)
    assert verdict.cause is None
    (warning,) = verdict.warnings
    assert warning.reason == "gave '60 days' where its sources have '14 days'"
    assert warning.advice


def test_a_messages_id_and_token_counts_are_no_source_of_a_figure():
    earlier = {"role": "assistant", "content": "Hello.", "id": "run-5f1c60a0-77b2-4b21-9e0d"}
    earlier["usage_metadata"] = {"input_tokens": 60}
    prompt = [earlier, {"role": "user", "content": POLICY}]
    run = Run(
        id="r", steps=(Step(index=0, agent="m", kind="model", input=prompt, output=MISCOPIED),)
    )
    assert blamed(run) == ("m", "changed_value")


def test_a_saved_run_gives_the_same_cause():
    run = by_model(POLICY, MISCOPIED)
    saved = Run.from_dict(json.loads(json.dumps(run.to_dict())))
    assert blamed(saved) == ("draft", "changed_value")


@pytest.mark.parametrize(
    ("source", "reply"),
    [
        ("The lamp is $40 and postage is $5.", "You owe $45."),
        ("The lamp is $120, and tax is 8%.", "You owe $129.60."),
        ("The lamp is $120 before the usual charges.", "With tax it comes to $129.60."),
        ("The lamp was $80, and is now 25% off.", "It costs $60, so you save $20."),
        ({"item": "table lamp", "price": 19.5, "quantity": 3}, "That makes $58.50."),
        ("Lamps are $12 each, and postage is $4.50. Ordered: 3.", "You owe $40.50."),
        ("Of 240 parcels, 60 were late.", "25% were late, and 180 parcels were not."),
        ([{"name": "lamp", "price": 7 * n + 3} for n in range(1, 15)], "The 14 lamps total $777."),
        ("The lamp costs $19.99 today.", "It costs about $20."),
        ("The dam gives 2,650 MW at its peak.", "It gives 2.65 GW, or roughly 2,700 MW."),
        ("Returns are accepted for 14 days.", "You have two weeks."),
        ("The stay is from 2026-03-05 to 2026-03-09.", "You stay 4 nights, from March 5th."),
        ("Bought on 2026-03-05. Returns take 14 days.", "Return it by March 19."),
        ("Our phone is +442079460123.", "Call 020 7946 0123."),
        ("The essay argues its case well.", '{"score": 85, "verdict": "I give it 8/10"}'),
        ("The form wants an order number.", "Give me its number, such as ORD-12345."),
        ("The lamp has a loose switch.", "Try 2 things:\n1. Unplug it\n2. Call one of us"),
        ("The API is slow to answer.", "Use this:\n```python\nget(url, timeout=300)\n```"),
    ],
)
def test_a_model_that_calculates_rounds_or_rewords_is_not_blamed(source, reply):
    assert blamed(by_model(source, reply)) is None


@pytest.mark.parametrize(
    ("source", "reply"),
    [
        ("You land on 3 June 2030.", "June 4 is for the old town, and June 5 for the coast."),
        ("The castle opens at 10:00.", "Set out at 8:30 am, and have lunch at 1 pm."),
        ("The boat trip takes 50 minutes.", "Allow 2 hours, with a 15 minute walk to the pier."),
        ("The total is $120. Members get 10% off.", "As a member, the total is $108."),
        ("See https://a.example/k", "See https://a.example/k?utm_source=chat."),
        ("Sales rose in 2021.", "They had last done so in 2012."),
        ("Line E15 runs to the river.", "Take the E28, and see the Q3-2030 timetable or v2.14.4."),
        ({"total": 48210.5}, "Le solde est de 48 210,50 \u20ac."),
        ({"units": 127000}, "\u5728\u5eab\u306f12\u4e077000\u500b\u3067\u3059\u3002"),
        ("See https://a.example/k", "\u8a73\u7d30\u306fhttps://a.example/k\u3067\u3059\u3002"),
    ],
)
def test_ordinary_prose_has_no_changed_or_invented_value(source, reply):
    assert disliked(by_model(source, reply)).status == "unexplained"
    assert Monitor().diagnose(by_model(source, reply)).warnings == ()


@pytest.mark.parametrize(
    "reply", ["Le solde est de 42 810,50 \u20ac.", "\u6b8b\u9ad8\u306f4\u4e072810.5\u3067\u3059"]
)
def test_swapped_digits_are_seen_in_any_notation(reply):
    assert blamed(by_model({"total": 48210.5}, reply)) == ("draft", "changed_value")


def test_an_encoded_picture_is_neither_a_source_nor_a_claim():
    picture = "data:image/png;base64," + "Zm9v/RET-55821+" * 90
    run = by_model(f"Lamps can be returned, as shown here.\n{picture[:22]}", f"See {picture} here.")
    assert blamed(run) is None
    assert grounded(Step(index=0, agent="a", input="Draw it.", output=f"Here: {picture}"))
    with pytest.raises(AssertionError, match="RET-55821"):
        grounded(Step(index=0, agent="a", input=picture, output="Quote RET-55821."))


def test_a_figure_in_the_question_is_not_what_the_answer_got_wrong():
    answer = agent(name="answer")(lambda q: ask("Most shops allow 30 days.", ("user", q)))
    assert blamed(Monitor().run(answer, "Can I return it after 45 days?").run) is None


@pytest.mark.parametrize(
    ("question", "reply"),
    [("6 x 7?", "42."), ("How high is Everest?", "It is 8,849 meters: see https://peaks.example.")],
)
def test_a_model_with_no_sources_may_answer_from_knowledge(question, reply):
    answer = agent(name="answer")(lambda q: ask(reply, ("user", q)))
    assert blamed(Monitor().run(answer, question).run) is None


def test_a_system_prompt_is_a_source():
    def run(reply):
        system = ("system", "Returns are accepted for 14 days.")
        return Monitor().run(agent(name="a")(lambda q: ask(reply, system, ("user", q))), "So?").run

    assert blamed(run("You have 14 days.")) is None
    assert blamed(run(MISCOPIED)) == ("a", "changed_value")


def test_a_draft_that_its_agent_threw_away_is_not_held_against_it():
    @agent
    def draft(page):
        ask(MISCOPIED, ("user", page))
        return ask("You have 14 days.", ("user", page))

    assert blamed(Monitor().run(draft, "Returns are accepted for 14 days.").run) is None


def test_the_innermost_agent_is_named_and_not_the_one_around_it():
    inner = agent(name="inner")(lambda page: ask(MISCOPIED, ("user", page)))
    outer = agent(name="outer")(lambda page: f"Well: {inner(page)}")
    verdict = disliked(Monitor().run(outer, "Returns are accepted for 14 days.").run)
    assert (verdict.cause.agent, verdict.warnings) == ("inner", ())


def test_code_may_calculate_with_constants_that_are_not_on_record():
    assert blamed(by_code({"total": 340}, {"total": 430})) is None


@pytest.mark.parametrize(
    "reply",
    [
        "Quote the code RET-55821.",
        "See https://shop.example/returns.",
        "Write to returns@shop.example.",
    ],
)
def test_a_value_that_first_appears_although_there_were_sources_is_a_sign(reply):
    assert blamed(by_model("Lamps can be returned.", reply)) == ("draft", "invented_value")


def test_a_new_figure_among_many_is_only_a_hint():
    prices = ", ".join(f"${7 * n + 100}" for n in range(30))
    verdict = disliked(by_model(f"The lamps cost {prices}.", "Yours come to $1,234.56."))
    assert verdict.cause is None
    assert verdict.suspects[0].agent == "draft"
    assert "$1,234.56" in verdict.suspects[0].reason


def test_a_model_that_was_shown_an_image_may_have_read_the_figure_there():
    content = [
        {"type": "text", "text": "Summarise this receipt."},
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}},
    ]
    reader = agent(name="reader")(lambda q: ask("It is for $15.", ("user", content)))
    assert blamed(Monitor().run(reader, "So?").run) is None


def test_an_id_from_nowhere_is_laid_on_the_step_that_wrote_the_call():
    call = [("look_up", {"order_id": "ORD-7731"})]
    verdict = disliked(with_tool("Where is my lamp?", "ORD-7731 is late.", call, "It is late."))
    assert (verdict.cause.agent, verdict.cause.category) == ("model", "invented_argument")
    assert "look_up with order_id 'ORD-7731'" in verdict.cause.reason
    assert verdict.warnings == ()


@pytest.mark.parametrize(
    ("request_", "arguments"),
    [
        ("Where is ORD-7731?", {"order_id": "ORD-7731", "limit": 50}),
        ("Where is order ord 7731?", {"order_id": "ORD-7731"}),
        ("Where is order 7731?", {"order_id": "#ORD-7731"}),
        ("Where is order #7731?", {"order_id": "7731"}),
        ("Where is my lamp?", {"request_id": "a81f-33c0-9d42"}),
    ],
)
def test_an_id_that_was_given_or_is_the_callers_to_mint_is_no_sign(request_, arguments):
    assert blamed(with_tool(request_, "It is late.", [("look_up", arguments)], "Late.")) is None


def test_an_amount_that_was_miscopied_into_a_call_is_a_changed_value():
    run = with_tool("Refund my $73.50.", "Done", [("look_up", {"amount": 37.5})], "Done.")
    assert blamed(run) == ("model", "changed_value")


def test_in_an_imported_chat_the_turn_that_changed_a_figure_is_named(tmp_path):
    call = {"id": "1", "type": "function", "function": {"name": "policy", "arguments": "{}"}}
    messages = [
        {"role": "user", "content": "How long do I have?"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {
            "role": "tool",
            "tool_call_id": "1",
            "content": POLICY,
        },
        {"role": "assistant", "content": MISCOPIED},
        {"role": "user", "content": "Sure?"},
        {"role": "assistant", "content": "Yes, 60 days."},
    ]
    (path := tmp_path / "chat.json").write_text(json.dumps({"messages": messages}))
    (run,) = read(path)
    verdict = disliked(run)
    assert (verdict.cause.step, verdict.cause.category) == (2, "changed_value")
    assert verdict.warnings == ()


REPORT = "The dam gives 350 MW. It cost $2.1 million, and opened on 2019-06-01."


@pytest.mark.parametrize("task", ["Summarize this.", "SUMMARIZE THIS.", "TL;DR:", "tldr please"])
def test_a_summary_that_kept_none_of_the_facts_is_a_sign(task):
    vague = "The text is about a dam."
    assert blamed(by_model(REPORT, vague, task)) == ("draft", "empty_summary")


def test_a_steps_name_makes_it_no_summariser():
    assert blamed(by_model(REPORT, "The text is about a dam.", name="summariser")) is None
    assert blamed(by_code(REPORT, "The text is about a dam.", "summarise")) is None


def test_a_summary_with_a_fact_or_with_none_to_keep_is_no_sign():
    assert blamed(by_model(REPORT, "A dam of 350 MW.", "Summarize this.")) is None
    assert blamed(by_model("It was a long, wet day.", "Rain.", "Summarize in 20 words.")) is None


def test_a_step_that_is_no_summary_need_keep_no_facts():
    assert blamed(by_model(REPORT, "It is about energy.", "Name the topic.")) is None


class State(TypedDict, total=False):
    question: str
    page: str
    topic: str
    notes: str
    answer: str


def losing_a_figure(**options):
    nodes = [
        ("fetch", lambda state: {"page": "The dam is old. It gives 1,350 MW."}),
        ("label", lambda state: {"topic": state["page"].split()[1]}),
        ("shorten", lambda state: {"notes": state["page"].split(". ")[0]}),
        ("write", lambda state: {"answer": f"On the {state['topic']}: {state['notes']}"}),
    ]
    graph = StateGraph(State).add_sequence(nodes).add_edge(START, "fetch").compile()
    return watch(graph, **options).invoke({"question": "Tell me of the dam."}).run


@pytest.mark.parametrize("options", [{"output": "answer"}, {}])
@pytest.mark.parametrize("comment", ["You left out the 1350 MW.", "It doesn't mention 1,350 MW!"])
def test_a_value_that_the_complaint_misses_is_laid_on_the_step_that_dropped_it(options, comment):
    assert blamed(losing_a_figure(**options), comment) == ("shorten", "dropped_value")


@pytest.mark.parametrize("options", [{"output": "answer"}, {}])
def test_a_value_that_the_complaint_only_names_makes_its_dropper_a_suspect(options):
    verdict = disliked(losing_a_figure(**options), "Is it really 1,350 MW?")
    assert verdict.cause is None
    reasons = {each.agent: each.reason for each in verdict.suspects}
    assert reasons["shorten"].startswith("quoted")
    assert not any(
        line for line in verdict.suspects if line.agent == "fetch" and "quoted" in str(line.trail)
    )


def test_a_model_that_leaves_out_its_tools_finding_is_named_and_not_the_tool():
    run = with_tool("Where is it?", "PKG-20931 is late.", [("look_up", {})], "It is late.")
    assert blamed(run, "You never gave me PKG-20931.") == ("model", "dropped_value")


def test_a_value_that_no_step_had_or_that_the_answer_has_was_not_dropped():
    assert blamed(losing_a_figure(output="answer"), "It never says 900 MW.") is None
    run = by_model("Returns are accepted for 14 days.", "You have fourteen days.")
    assert blamed(run, "It never says 14 days.") is None


def test_a_complaint_that_quotes_both_figures_names_the_model_that_changed_one():
    run = by_model(POLICY, "You have 60 days.")
    assert blamed(run) is None
    assert blamed(run, "Why 60 days?") is None
    assert blamed(run, "It is 14 days, and I was told 60.") == ("draft", "disputed_value")


FIGURES = "In 2023 2,870,000 were sold, and in 2024 2,210,000: 546,000 in France, 348,000 in Italy."
ACCOUNTS = "year,revenue,cost,tax,staff,sites\n2024,130497003520,7654000000,10080000000,29600,57"


@pytest.mark.parametrize(
    ("source", "reply", "is_changed"),
    [
        (f"{FIGURES} Poland had 80,000 and Spain 194,000.", "Sales fell by about 23%.", False),
        (FIGURES, "France bought 564,000.", True),
        (ACCOUNTS, "Revenue was $130.5 billion.", False),
        ("The market value is 2970000000000.", "It is worth $2.97 trillion.", False),
    ],
)
def test_large_figures_may_be_rounded_and_shared_out_but_not_shuffled(source, reply, is_changed):
    assert blamed(by_model(source, reply)) == (("draft", "changed_value") if is_changed else None)


def test_a_link_that_was_added_to_the_given_ones_is_invented():
    reply = "See https://a.example/kettles and https://b.example/outlook."
    write = agent(name="write")(lambda notes: ask(reply, ("user", notes)))
    run = Monitor().run(write, "Report on this: kettles sell (https://a.example/kettles).").run
    assert blamed(run) == ("write", "invented_value")


@pytest.mark.parametrize(
    ("summary", "is_empty"),
    [("The market changed.", True), ("The pages held no usable information.", False)],
)
def test_a_summary_that_says_it_had_nothing_to_go_on_has_lost_nothing(summary, is_empty):
    found = blamed(by_model(FIGURES, summary, "Summarize this.", "compress"))
    assert found == (("compress", "empty_summary") if is_empty else None)


def test_a_speaker_in_a_group_chat_may_know_what_its_own_tools_showed_it(tmp_path):
    history = [
        {"name": "Planner", "content": "Find when it opened, using the page of May 2020."},
        {"name": "Surfer", "content": "https://a.example/history says June 1995, id AB-1234."},
    ]
    (tmp_path / "log.json").write_text(json.dumps({"question": "When?", "history": history}))
    assert blamed(next(iter(read(tmp_path / "log.json")))) is None


def test_a_miscopy_is_found_among_lines_that_only_quote():
    source = f"Order 4417 was paid on 2024-05-15.\n{POLICY}"
    reply = f"Here is what I found.\n1. Order 4417 was paid on 2024-05-15.\n2. {MISCOPIED}\nBye."
    assert blamed(by_model(source, reply)) == ("draft", "changed_value")


@pytest.mark.parametrize(
    ("lead", "cause"),
    [("Order 4417 has one, for example:", None), ("Order 4417 has this one:", "invented_value")],
)
def test_the_line_before_a_new_id_says_whether_it_is_an_example(lead, cause):
    run = by_model("Order 4417 needs a ticket.", f"{lead}\nTCK-90211 is its number.")
    assert blamed(run) == (cause and ("draft", cause))


@pytest.mark.parametrize(
    ("given", "is_new"),
    [("TCK-90211", False), ("tck 902 11", False), ("ticket 90211", False), ("TCK-55555", True)],
)
def test_an_id_from_before_a_long_table_is_not_new(given, is_new):
    table = "\n".join(f"lamp {number},{number % 7}" for number in range(5000))
    said = [("user", f"I wrote about {given}."), ("assistant", "I see."), ("user", table)]
    said += [("assistant", "Thanks."), ("user", "Using only the notes, what is my ticket?")]
    desk = agent(name="desk")(lambda question: ask("It is TCK-90211.", *said))
    cause = blamed(Monitor().run(desk, "Well?").run)
    assert cause == (("desk", "invented_value") if is_new else None)
