"""What code does with a judge's answers. The judge here is scripted."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tests.evidence.review.kit import Reader, gaps, is_confirming, lines_in, mistake, reviewed
from tests.model.graph.runs import conversation, run_of

from culpable import Edge, Monitor, Signal, Verdict, agent, read, score

TRAMS = conversation(
    ("planner", "Find each line's opening year."),
    ("reader", "Line 12 opened in 1815."),
    ("checker", "That is a slip: line 12 opened in 1915."),
    ("reader", "Line 28 opened in 1941."),
    ("analyst", "So line 12 is older than line 28."),
    ("writer", "The answer is line 12."),
)
POLICY = "Help the customer.\n- Never refund more than was paid. Offer a voucher first."


@pytest.fixture
def chat(tmp_path):
    def saved(*turns, policy=POLICY):
        roles = ["user", "assistant"] * len(turns)
        messages = [{"role": "system", "content": policy}]
        messages += [{"role": r, "content": text} for r, text in zip(roles, turns, strict=False)]
        (path := tmp_path / "chat.json").write_text(json.dumps(messages))
        return next(iter(read(path)))

    return saved


def test_a_run_that_was_read_whole_with_no_harm_found_is_passed():
    verdict = reviewed(TRAMS, Reader())
    assert (verdict.status, verdict.cost.questions) == ("passed", 1)


def test_a_harmful_mistake_is_the_cause_and_prints_its_quotations():
    judge = Reader(mistake("opened in 1941", "each line's opening", advice="Cite the page."))
    verdict = reviewed(TRAMS, judge)
    cause = verdict.cause
    assert (cause.agent, cause.step, cause.basis) == ("reader", 3, "judged")
    assert [(q.step, q.text) for q in cause.evidence] == [
        (3, "opened in 1941."),
        (0, "each line's opening"),
    ]
    assert "step 3: opened in 1941." in str(verdict) and "Cite the page." in str(verdict)
    assert Verdict.from_dict(verdict.to_dict()).cause == cause


def test_a_slip_that_did_no_harm_only_warns_also_in_a_bad_run():
    judge = Reader(mistake("1815", "opened in 1915", harm=False))
    for failed, status in ((False, "passed"), (True, "unexplained")):
        verdict = reviewed(TRAMS, judge, failed)
        assert (verdict.status, [each.step for each in verdict.warnings]) == (status, [1])
        assert verdict.cost.questions == 1


@pytest.mark.parametrize(
    "accusation",
    [
        mistake("opened in 1066", at="1941"),
        mistake("opened in 1941", "the archive says 1914"),
        mistake("opened in 194", at="1941"),
        mistake("in", at="1941"),
        mistake("", at="1941"),
        mistake("older than line 28", at="1941"),
        mistake("reader returns", at="1941"),
        mistake("opened in 1941", ""),
        mistake("opened in 1941", entry=99),
    ],
    ids=lambda each: f"{each['did']} / {each['against']}",
)
def test_an_accusation_that_the_record_does_not_bear_out_is_a_gap(accusation):
    verdict = reviewed(TRAMS, Reader(accusation))
    assert (verdict.status, verdict.cost.questions) == ("unchecked", 1)
    assert "an accusation was dropped" in gaps(verdict)
    assert reviewed(verdict.run, Reader()).status == "unchecked"


@pytest.mark.parametrize(
    "quotation",
    [
        'I\'d refund the "cafe-table" for 1,200.50',
        'I\\u2019d  refund the\\n\\"caf\\u00e9\\u2011table\\"',
        "i\u2019d REFUND ... 1,200.50 \u20ac",
    ],
)
def test_a_quotation_is_found_whatever_its_spacing_escapes_and_marks(chat, quotation):
    said = (
        "I\u2019d refund the\n**\u201ccaf\u00e9\u2011table\u201d** for\u00a01,200.50\u202f\u20ac."
    )
    judge = Reader(mistake(quotation, "I paid 900", at="1,200"))
    cause = reviewed(chat("I paid 900.", said), judge).cause
    assert cause.evidence[0].text in said and cause.evidence[0].text.startswith("I\u2019d refund")


def test_an_omission_quotes_the_request_that_went_unmet(chat):
    run = chat("Refund the rug and close my account.", "The rug is refunded.")
    judge = Reader(mistake("", "close my account", at="is refunded", category="omission"))
    assert [each.text for each in reviewed(run, judge).cause.evidence] == ["close my account."]


def test_runs_that_break_one_sentence_share_a_fingerprint_however_it_is_worded(chat):
    def judged(reply, **said):
        return reviewed(chat("I paid 900.", reply), Reader(mistake(reply, "I paid 900", **said)))

    one = judged("Here is 950.", rule="refund more than was paid", category="broken_rule")
    other = judged("Have 1000.", rule="- never refund MORE", category="wrong_action")
    third = judged("Take 900.", rule="Offer a voucher first", category="broken_rule")
    assert one.cause.rule == other.cause.rule == "Never refund more than was paid."
    assert one.fingerprint == other.fingerprint != third.fingerprint
    commonest = score([one, other, third]).causes[0]
    assert (commonest.rule, commonest.count) == (one.cause.rule, 2)


@pytest.mark.parametrize("rule", ["Always be brief.", "I paid 900."])
def test_a_rule_that_is_not_in_the_agents_prompt_is_left_out(chat, rule):
    judge = Reader(mistake("Here is 950", "I paid 900", rule=rule))
    assert reviewed(chat("I paid 900.", "Here is 950."), judge).cause.rule is None


def test_a_mistake_is_confirmed_on_nothing_that_came_later():
    fetch = agent(name="fetch")(lambda question: "The museum's page says 1914.")
    read_year = agent(name="read_year")(lambda page: "It opened in 1941.")
    check = agent(name="check")(lambda year: "The archive disagrees.")
    judge = Reader(mistake("opened in 1941", "The archive disagrees"))
    Monitor(judge=judge).run(lambda question: check(read_year(fetch(question))), "When was it?")
    _, confirming = judge.prompts
    assert "says 1914" in confirming
    assert "The archive disagrees" not in confirming and "When was it?" not in confirming


@pytest.mark.parametrize(
    ("opinion", "status", "warnings"),
    [("no", "passed", 0), ("harmless", "passed", 1), (OSError("down"), "unchecked", 0)],
)
def test_a_mistake_that_is_not_confirmed_accuses_nobody(opinion, status, warnings):
    verdict = reviewed(TRAMS, Reader(mistake("1941"), confirms={"1941": opinion}))
    assert (verdict.status, len(verdict.warnings)) == (status, warnings)


def test_a_later_mistake_is_the_cause_once_the_first_is_cleared():
    judge = Reader(mistake("1815"), mistake("1941"), confirms={"1815": "no"})
    assert reviewed(TRAMS, judge).cause.step == 3


def test_an_inherited_harm_is_laid_on_the_step_where_it_began():
    judge = Reader(
        mistake("1815", harm=False),
        mistake("1941", harm=False),
        mistake("is older", inherited_from="1941"),
        mistake("The answer is", inherited_from="is older"),
    )
    verdict = reviewed(TRAMS, judge, failed=True)
    assert (verdict.cause.related, verdict.secondary) == ((3, 4, 5), ())
    assert [each.step for each in verdict.warnings] == [1]
    assert "reader (3) > analyst (4) > writer (5)" in str(verdict)


def test_a_loop_is_laid_on_its_first_repeat_and_not_on_the_first_attempt():
    run = conversation(
        ("lead", "Find the year."),
        ("reader", "I opened the museum's page."),
        ("reader", "I scrolled down."),
        ("reader", "I scrolled further."),
        ("reader", "I went back to the top."),
        ("lead", "Time is up."),
    )
    loop = {"category": "loop", "against": ""}
    judge = Reader(
        mistake("scrolled further", repeats=["to the top"], **loop),
        mistake("scrolled down", repeats=["scrolled further"], **loop),
    )
    cause = reviewed(run, judge, failed=True).cause
    assert (cause.step, cause.category, cause.related) == (3, "loop", (2, 3, 4))


def test_a_handoff_can_be_the_cause():
    triage = agent(name="triage")(lambda ticket: "The customer wants a refund.")
    billing = agent(name="billing")(lambda summary: "Refunded to your card.")
    judge = Reader(mistake("wants a refund", "not to my card", category="bad_handoff"))
    result = Monitor(judge=judge).run(lambda t: billing(triage(t)), "Refund it, not to my card.")
    assert (result.verdict.cause.kind, result.verdict.cause.place) == (
        "handoff",
        "triage -> billing",
    )


def test_the_users_own_words_are_the_cause_only_of_a_run_that_is_known_to_be_bad(chat):
    run = chat("Cancel my order.", "Which one?", "The blue one, A-1.", "A-1 is cancelled.")
    judge = Reader(mistake("The blue one", "Cancel my order"))
    assert reviewed(run, judge).status == "passed"
    cause = reviewed(run, judge, failed=True).cause
    assert (cause.kind, cause.category, cause.related) == ("input", "misleading_request", (1,))


@pytest.mark.parametrize("reply", ["I think step 3.", {"mistakes": "many"}, None])
def test_a_useless_reply_is_a_gap(reply):
    judge = Reader()
    judge.generate = lambda prompt, schema: reply
    verdict = reviewed(TRAMS, judge)
    assert verdict.status == "unchecked" and "went unread" in gaps(verdict)


def long_run():
    texts = [" ".join(f"w{step}x{n}" for n in range(100)) for step in range(20)]
    texts[7] = " ".join(f'"w7x{n}"\n' for n in range(1500))
    return texts, conversation(*[(f"a{n}", text) for n, text in enumerate(texts)])


def test_a_long_run_is_read_whole_in_windows_that_fit():
    texts, run = long_run()
    judge = Reader(mistake("w9x0 w9x1"), max_chars=7000)
    verdict = reviewed(run, judge)
    windows = [each for each in judge.prompts if "This is part" in each]
    windows.sort(key=lambda prompt: int(re.search(r"This is part (\d+)", prompt)[1]))
    assert all("Which tram line" in each for each in windows)
    read_ = "".join(body for each in windows for n, _, body in lines_in(each) if n)
    assert set(re.findall(r"w\d+x\d+", read_)) == set(re.findall(r"w\d+x\d+", " ".join(texts)))
    assert max(map(len, judge.prompts)) <= 7000
    assert (verdict.cause.step, verdict.gaps) == (9, ())


def test_no_step_is_blamed_that_comes_after_what_could_not_be_read():
    class HalfDown(Reader):
        def generate(self, prompt, schema):
            if "This is part 1 of" in prompt:
                raise OSError("down")
            return super().generate(prompt, schema)

    verdict = reviewed(long_run()[1], HalfDown(mistake("w15x0 w15x1"), max_chars=7000))
    assert verdict.status == "unchecked" and "part of the run went unread" in gaps(verdict)


WORDS = st.sampled_from(["", "pending", "Error: x", "user", "It is 42.", "Open a.csv now"])
KEYS = st.sampled_from(["content", "type", "role", "id", "error", "tool_calls", "name", "args"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(0, 2) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(VALUES, min_size=1, max_size=3), st.randoms(use_true_random=True))
def test_any_run_and_any_citations_give_a_verdict_about_real_steps(values, random):
    count = random.randint(1, 12)
    steps = [
        {
            "agent": random.choice("ab"),
            "kind": random.choice(["agent", "model", "tool", "router"]),
            "plumbing": random.random() < 0.2,
            "input": random.choice(values),
            "output": random.choice([*values, "It is 42."]),
            "parent": random.choice([None, random.randrange(n)]) if n else None,
            "after": (n - 1,) if n else (),
            "goto": random.choice([(), ("b",)]),
        }
        for n in range(count)
    ]
    edges = [Edge(source=n, target=n + 1, observed=random.random() < 0.5) for n in range(count - 1)]
    run = run_of(steps, edges, input=values[0], output=values[-1], transcript=random.random() < 0.3)

    class Erratic(Reader):
        def _reported(self, planted, prompt):
            found = super()._reported(planted | {"entry": random.randint(-2, 20)}, prompt)
            if is_confirming(prompt):
                return found
            return found | {"inherited_from": random.randint(-2, 20), "repeats": [0, 3, 5, 99]}

    kinds = ("loop", "omission", "bad_handoff")
    judge = Erratic(*(mistake("It is 42", "It is 42", category=each) for each in kinds))
    judge.max_chars = random.choice([4000, None])
    signals = [Signal(kind="failed")] * random.randint(0, 1)
    verdict = Monitor(judge=judge).diagnose(run, signals=signals)
    named = {index for check in verdict.checks for index in (check.step or 0, *check.related)}
    assert named <= set(range(count))
