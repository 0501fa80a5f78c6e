import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from langchain.agents import create_agent
from langchain_core.language_models import FakeListChatModel
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph_supervisor import create_supervisor
from markdown_it import MarkdownIt
from tests.adapters.langchain.scripted import says

from culpable import Monitor, Run, agent
from culpable._cli import main
from culpable.testing import ScriptedJudge
from culpable_adapters.langgraph import watch

RULE = "Refund only the item that the customer names."
OLD = f"You handle refunds.\n{RULE}"
NEW = f"{OLD}\nBe generous."

SHOP = """\
from culpable import Monitor, agent

monitor = Monitor(record="runs", replayable=True)
PRICES = {"lamp": 119}


@agent(checks=[lambda step: step.output is not None])
def price(item):
    return PRICES.get(item)


@agent(role="tool")
def pay(amount):
    return {"status": "paid"}


def refund(item):
    amount = price(item)
    return pay(amount) if amount else "Unknown item."


def handle(item):
    with monitor.start("refund", item) as result:
        result.output = refund(item)
    return result.output
"""


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def command(capsys):
    def run(*words):
        capsys.readouterr()
        return main(list(words)), *capsys.readouterr()

    return run


def blocks_in(markdown, language):
    return [each.content for each in MarkdownIt().parse(markdown) if each.info == language]


def python(*words):
    return subprocess.run([sys.executable, "-B", *words], capture_output=True, text=True)


@pytest.mark.parametrize("call", ["monitor.run(refund, item)", "handle(item)"])
def test_the_printed_commands_fail_before_the_fix_and_pass_after_it(command, call):
    Path("shop.py").write_text(SHOP)
    python("-c", f"from shop import *\nfor item in ('lamp', 'Lamp', 'LAMP'): {call}")
    _, markdown, _ = command("show", "runs", "--status", "attributed", "--markdown")
    assert "**Where:** `shop.py:7`" in markdown and "2 of 3 runs" in markdown
    assert {'"Lamp"\n', '"LAMP"\n', '"lamp"\n'} <= set(blocks_in(markdown, "text"))

    Path("repairs.py").write_text(*blocks_in(markdown, "python"))
    _, with_repairs, others = map(shlex.split, blocks_in(markdown, "sh"))
    assert "2 still failing" in python("-m", *with_repairs).stdout
    Path("shop.py").write_text(SHOP.replace("get(item)", "get(item.lower())"))
    assert "2 runs: 2 fixed" in python("-m", *with_repairs).stdout
    assert python("-m", *others).returncode == 0


COUPONS = """\
from culpable import Monitor, agent

monitor = Monitor(record="runs", replayable=True)


@agent
def look_up(order):
    return {"coupon": {"A": "ten", "B": None, "C": "twenty"}[order]}


@agent(checks=[lambda step: len(step.output) < 4])
def reply(found):
    coupon = found["coupon"]
    return coupon.upper()


def support(order):
    return reply(look_up(order))


def unwrapped(order):
    found = look_up(order)
    return found["coupon"].upper()


def serve(pipeline, orders):
    for order in orders:
        try:
            monitor.run(pipeline, order)
        except Exception:
            pass
"""


@pytest.mark.parametrize(
    ("call", "line", "error"),
    [
        ("serve(support, 'AB')", 14, "AttributeError"),
        ("serve(unwrapped, 'AB')", 23, "AttributeError"),
        ("serve(support, 'AZ')", 8, "KeyError"),
    ],
    ids=["in the consumer", "between the steps", "in the cause"],
)
def test_a_crash_is_written_up_with_the_line_that_raised(command, call, line, error):
    Path("shop.py").write_text(COUPONS)
    python("-c", f"from shop import *\n{call}")
    _, markdown, _ = command("show", "runs", "--markdown")
    assert "**Where:** `shop.py:6`" in markdown
    assert re.findall(r"Raised at\*\* `(.*?)`: `(\w+)", markdown) == [(f"shop.py:{line}", error)]
    assert "other causes" not in markdown


def test_a_write_up_names_the_open_cause_that_verify_will_call_newly_broken(command):
    Path("shop.py").write_text(COUPONS)
    python("-c", "from shop import *\nserve(support, 'A')")
    Path("shop.py").write_text(COUPONS.replace('"ten"', '"eleven"'))
    python("-c", "from shop import *\nserve(support, 'BC')")
    _, markdown, _ = command("show", "runs", "--cause", "look_up", "--markdown")
    (fingerprint,) = re.findall(r"fingerprint `(\w+)`, in 1 run", markdown)
    others = python("-m", *shlex.split(blocks_in(markdown, "sh")[-1])).stdout
    assert "1 newly broken" in others and fingerprint in others


@agent(checks=[lambda step: step.output == "good"])
def echo(word):
    return word


def test_one_run_is_counted_with_the_others_of_its_cause(command):
    runs = [Monitor(record="runs").run(echo, word).run for word in ("bad", "good", "worse")]
    _, markdown, _ = command("show", "runs", "--run", runs[0].id, "--markdown")
    assert "2 of 3 runs" in markdown and f"**Run shown:** `{runs[0].id}`" in markdown
    assert "--replayable" not in "".join(blocks_in(markdown, "sh"))  # That is for the user to say.
    _, markdown, _ = command("show", "runs", "--run", runs[1].id, "--markdown")
    assert "no known failure" in markdown and "How often" not in markdown


def test_its_commands_take_an_id_and_a_key_that_begin_with_a_dash(command):
    run = Run(id="-x1", input="good", metadata={"-k": "v"}, pipeline=f"{__name__}:echo")
    Path("run.json").write_text(json.dumps(run.to_dict()))
    _, markdown, _ = command("show", "run.json", "--where=-k=v", "--markdown")
    for line in blocks_in(markdown, "sh"):
        status, out, _ = command(*shlex.split(line)[1:], "--dry-run", "--json")
        assert (status, json.loads(out)["runs"]) == (0, 1)


def test_runs_with_several_causes_ask_for_a_fingerprint(command):
    monitor = Monitor(record="runs")
    verdict = monitor.run(echo, "bad").verdict
    monitor.run(agent(name="other", checks=[lambda step: False])(len), "bad")
    status, out, err = command("show", "runs", "--markdown")
    assert (status, out) == (2, "") and verdict.fingerprint in err


def test_recorded_text_stays_text(command):
    hostile = "`` ` ```\n````\n# Heading\n<img src=x> [a](http://a.example) **b** \x1b[2J\r@ann"

    def refuse(step):
        raise AssertionError(hostile)

    monitor = Monitor(record="runs")
    with monitor.start(hostile, hostile, metadata={hostile: hostile}) as result:
        agent(name=hostile, checks=[refuse])(lambda text: text)(hostile)
    monitor.feedback(result.run_id, rating=False, comment=hostile)
    _, markdown, _ = command("show", "runs", "--markdown")
    html = MarkdownIt().render(markdown)
    assert "Heading" in html and "\x1b" not in markdown and "\r" not in markdown
    outside_code = re.sub(r"(?s)<code.*?</code>", "", html)
    assert not re.search("Heading|img|example|@ann", outside_code)


def reviewed(prompt, has_mistake):
    def refunds(state):
        model = FakeListChatModel(responses=["I refunded everything."])
        return {"messages": [model.invoke([("system", prompt), *state["messages"]])]}

    mistakes = {"refunds": {"reason": "It refunded too much.", "rule": RULE}} if has_mistake else {}
    graph = StateGraph(MessagesState).add_node(refunds).add_edge(START, "refunds").compile()
    app = watch(graph, Monitor(record="runs", judge=ScriptedJudge(review=mistakes)))
    return app.invoke({"messages": [("user", "Please refund the rug.")]}).verdict


def test_a_judged_cause_shows_its_prompt_and_the_change_that_it_began_with(command):
    Path("prompts.py").write_text('\nP = ("Refund only the item "\n "that the customer names.")')
    for prompt in (OLD, OLD, OLD, NEW, NEW):
        verdict = reviewed(prompt, has_mistake=prompt == NEW)
    _, markdown, _ = command("show", "runs", "--fingerprint", verdict.fingerprint, "--markdown")
    assert verdict.cause.source in markdown and "`prompts.py:2`" in markdown
    assert f"You handle refunds.\n>>>{RULE}<<<\nBe generous." in markdown
    assert "+Be generous." in blocks_in(markdown, "diff")[0]
    for text in (markdown, command("score", "runs")[1]):
        assert re.search("since the prompt of refunds changed .* 2 of 2 runs, was 0 of 3", text)


@pytest.mark.parametrize(
    "history",
    [
        [(OLD, True), (OLD, False), (OLD, True), (NEW, True), (NEW, True)],  # It failed before too.
        [(OLD, False), (NEW, True), (NEW, True)],  # Too few runs came before.
        [(f"{OLD} Ticket {n}.", n > 2) for n in range(5)],  # It is filled in for each run.
        [(OLD, False), (NEW, True)] * 3 + [(OLD, False)],  # Both are in use.
    ],
)
def test_a_cause_is_not_laid_on_a_change_that_does_not_explain_it(command, history):
    for prompt, has_mistake in history:
        reviewed(prompt, has_mistake)
    _, markdown, _ = command("show", "runs", "--markdown")
    assert RULE in markdown and "since the prompt" not in markdown


def serve_at_a_supervised_desk(worker, *tools, judge=None):
    """Records one ticket, which a supervisor hands to `worker`, who calls these tools."""

    def make_tool(name):
        return tool(name, description="A tool.")(lambda: {"answered_by": name})

    workers = []
    for name in ("refunds", "shipping"):
        model = says(*([(each, {})] for each in tools), "It is done.")
        workers.append(
            create_agent(model, list(map(make_tool, tools)), system_prompt=OLD, name=name)
        )
    lead = says([(f"transfer_to_{worker}", {})], "Goodbye.")
    monitor = Monitor(record="runs", judge=judge or ScriptedJudge(review={}))
    app = watch(create_supervisor(workers, model=lead).compile(), monitor)
    return app.invoke({"messages": [("user", f"A ticket for {worker}.")]}).verdict


def blames_refunds():
    return ScriptedJudge(review={"refunds": {"reason": "It did not look.", "rule": RULE}})


@pytest.mark.filterwarnings("ignore:create_react_agent")
def test_only_the_tools_of_the_agent_at_fault_are_offered_as_repairs(command):
    serve_at_a_supervised_desk("shipping", "track_parcel")
    serve_at_a_supervised_desk("refunds", "pay", judge=blames_refunds())
    words = "show", "runs", "--status", "attributed", "--markdown"
    assert "Repair" not in command(*words)[1]

    serve_at_a_supervised_desk("refunds", "get_order", "pay")
    (repairs,) = blocks_in(command(*words)[1], "python")
    assert re.findall(r"Repair.output\('(\w+)'", repairs) == ["get_order"]


@pytest.mark.filterwarnings("ignore:create_react_agent")
@pytest.mark.parametrize("home", ["app.py", "prompts/refunds.txt", "prompts/refunds.md"])
def test_saved_output_is_no_place_of_the_prompts_sentence(command, home):
    Path(home).parent.mkdir(exist_ok=True)
    Path(home).write_text(f'"""{OLD}"""')
    verdict = serve_at_a_supervised_desk("refunds", "pay", judge=blames_refunds())
    words = "show", "runs", "--markdown"
    Path("verdicts.txt").write_text(str(verdict))
    Path("older.txt").write_text(str(verdict).replace(verdict.run.id, "another run"))
    Path("cause.md").write_text(command(*words)[1])
    assert all(RULE in Path(each).read_text() for each in ("older.txt", "cause.md"))
    assert f"**The prompt's sentence:** `{home}:2`\n" in command(*words)[1]


def test_a_password_in_a_url_does_not_reach_the_write_up(command):
    files = pytest.importorskip("fsspec").filesystem("memory")
    files.pipe("/me:hunter2@host/runs.jsonl", json.dumps(Run(id="r").to_dict()).encode())
    try:
        _, markdown, _ = command("show", "memory://me:hunter2@host/runs.jsonl", "--markdown")
    finally:
        files.rm("/me:hunter2@host", recursive=True)
    assert "culpable verify PATH --pipeline" in markdown
    assert "hunter2" not in markdown
