import contextlib
import dataclasses
import json
import logging
import re
import tempfile
from collections import ChainMap, UserDict
from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType
from typing import TypedDict
from urllib.parse import quote

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from culpable import HandoffViolation, Monitor, agent, read
from culpable._cli import main
from culpable.testing import ScriptedJudge
from culpable_adapters.langgraph import watch

CORE = "9f8e7d6c5b4a3210"
HIDDEN = "<culpable:redacted>"

NAMED = [
    lambda name, secret: {name: secret},
    lambda name, secret: {name: {"inner": [secret]}},
    lambda name, secret: [(name, secret), ("accept", "text/html")],
    lambda name, secret: [[name, secret]] * 20,
    lambda name, secret: [{"name": name, "value": secret}] * 20,
    lambda name, secret: f"https://a.example/v1?q=1&{name}={quote(secret, safe='')}",
    lambda name, secret: f"Settings({name}={secret!r}, retries=2)",
]
WRAPPED = [
    lambda value: {"body": value},
    lambda value: [value, 1, 2],
    lambda value: json.dumps(value),
    lambda value: json.dumps({"data": value}, indent=1, separators=(",", " : ")),
    lambda value: value if isinstance(value, str) or "\\" in repr(value) else repr(value),
]
COPIED = [str, json.dumps, repr, quote, lambda secret: "x" * 150 + secret]


@settings(
    max_examples=120,
    phases=[Phase.generate],
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    name=st.sampled_from(["api_key", "PRIVATE-TOKEN", "Authorization", "db.password", "ssn"]),
    tail=st.sampled_from(["", "/+=", "\u00e9", "z" * 200]),
    named=st.sampled_from(NAMED),
    wrappers=st.lists(st.sampled_from(WRAPPED), max_size=3),
    copied=st.sampled_from(COPIED),
    place=st.sampled_from(["input", "output", "error"]),
)
def test_a_planted_secret_is_found_nowhere(caplog, name, tail, named, wrappers, copied, place):
    secret = f"sk-{CORE}{tail}"
    value = named(name, secret)
    for wrap in wrappers:
        value = wrap(value)

    @agent(rubric="Does its job.")
    def source(given):
        if place == "error":
            raise OSError(value if isinstance(value, str) else json.dumps(value))
        return value if place == "output" else None

    sink = agent(name="sink", accepts={"properties": {"note": {"type": "integer"}}})(len)

    def pipeline():
        with contextlib.suppress(OSError):
            source(value if place == "input" else None)
        sink({"note": copied(secret)})

    judge = ScriptedJudge()
    caplog.clear()
    with tempfile.TemporaryDirectory() as folder, caplog.at_level(logging.INFO):
        monitor = Monitor(judge=judge, record=folder, redact=["ssn"], strict=True)
        with pytest.raises(HandoffViolation) as raised:
            monitor.run(pipeline)
        assert main(["report", folder, "-o", f"{folder}/report.html"]) == 0
        files = [path.read_text(encoding="utf-8") for path in Path(folder).iterdir()]
    seen = [*files, caplog.text, repr(judge.questions), str(raised.value), *raised.value.__notes__]
    assert [text[:60] for text in seen if CORE[:8] in text] == []


def recorded(value, **options):
    return Monitor(**options).run(lambda given: None, value).run.input


@pytest.mark.parametrize(
    "text",
    [
        f"postgresql://app:p@{CORE}@db/prod",
        f"Server=db; Uid=app; Pwd={CORE};",
        f"Driver=x;Pwd={{a;{CORE}}};",
        f"https://a.example/blob?sv=2024&sig={CORE}",
        f"curl -H 'X-Api-Key: {CORE}' a.example",
        f"It answered 401 to Bearer {CORE}.",
        f"OPENAI_API_KEY=sk-{CORE}\nDEBUG=1",
        f'{{"api_key": "{CORE}',
    ],
)
def test_a_secret_is_known_by_the_text_around_it(text):
    assert CORE not in recorded(text)
    assert recorded(recorded(text)) == recorded(text)


@pytest.mark.parametrize(
    "value",
    [
        'client = OpenAI(api_key=os.environ["OPENAI_API_KEY"], token=token)',
        "def login(user, password=None): return password == stored",
        "postgresql://app:${PASSWORD}@db/prod and https://a.example:8080/?to=ann@a.example",
        "Reset your password: choose one of twelve letters. The bearer of this token: Ann.",
        '{"properties": {"password": {"type": "string"}}, "required": ["password", "email"]}',
        {"fields": ["password", "email"], "max_tokens": 100, "next_page_token": "Cg8x2"},
        [{"name": "colour", "value": "a1b2c3d4"}, {"token": "Hello"}],
        "https://a.example/search?key=colour&sort=2",
    ],
)
def test_what_only_speaks_of_secrets_is_kept(value):
    assert recorded(value) == value


def test_json_in_a_text_is_still_json_afterwards():
    inner = json.dumps({"credentials": {"user": "ada", "key": CORE}, "pin": 1234, "n": 1})
    outer = json.loads(recorded(json.dumps({"body": inner}), redact=["pin"]))
    assert json.loads(outer["body"]) == {"credentials": HIDDEN, "pin": HIDDEN, "n": 1}


def test_many_secrets_are_each_hidden_in_their_copies():
    secrets = [f"{number:06}-{CORE}" for number in range(300)]
    assert recorded({"api_keys": secrets, "log": " ".join(secrets[::50])})["log"] == " ".join(
        [HIDDEN] * 6
    )


@pytest.mark.parametrize("elsewhere", [False, True], ids=["same process", "another process"])
def test_a_secret_stays_hidden_after_a_resume(tmp_path, elsewhere):
    class State(TypedDict):
        link: str

    login = agent(name="login")(lambda user: {"access_token": CORE})
    builder = StateGraph(State).add_sequence(
        [
            ("first", lambda state: {"link": f"a.example/{login('ada')['access_token']}/in"}),
            ("second", lambda state: {"link": interrupt("Go on?") + state["link"][10:]}),
        ]
    )
    graph = builder.add_edge(START, "first").compile(checkpointer=InMemorySaver())
    app, thread = watch(graph, Monitor(record=tmp_path)), {"configurable": {"thread_id": "1"}}
    app.invoke({"link": ""}, thread)
    app = watch(graph, Monitor(record=tmp_path)) if elsewhere else app
    assert app.invoke(Command(resume="b.example/"), thread)["link"] == f"b.example/{CORE}/in"
    assert [run.output["link"] for run in read(tmp_path)] == [f"b.example/{HIDDEN}/in"]


@pytest.mark.parametrize(
    ("check", "status"),
    [
        (lambda step: step.output["api_key"].startswith("sk-"), "skipped"),
        (lambda step: step.output.get("api_key") == f"sk-{CORE}", "skipped"),
        (lambda step: bool(re.match("sk-", step.output["api_key"])), "skipped"),
        (lambda step: "sk-" in json.dumps(step.output), "skipped"),
        (lambda step: step.output["user"] == "bob", "fail"),
        (lambda step: "api_key" not in step.output, "fail"),
    ],
)
def test_a_second_diagnosis_fails_a_step_only_for_what_is_on_record(check, status):
    login = agent(name="login")(lambda user: {"user": user, "api_key": f"sk-{CORE}"})
    run = Monitor().run(login, "ada").run
    (made,) = Monitor().diagnose(run, agents={"login": agent(checks=[check])}).checks
    assert made.status == status


def test_a_checks_own_exception_gives_no_secret_away():
    def calls_a_service(run):
        raise OSError(f"401 for https://a.example/?api_key={CORE}")

    assert HIDDEN in Monitor(outcome=calls_a_service).run(len, "a").verdict.gaps[0].reason


class Counting(Mapping):
    fetched = 0

    def __init__(self, data, client=None):
        self._data, self._client = data, client

    def __getitem__(self, key):
        Counting.fetched += 1
        return self._data[key]

    def __iter__(self):
        return iter(self._data)

    def __len__(self):
        return len(self._data)


@pytest.mark.parametrize(
    ("mapping", "shown"),
    [
        (Counting({"a": 1}), {"a": 1}),
        (UserDict(a=1), {"a": 1}),
        (MappingProxyType(ChainMap({"a": 1}, {"a": 2, "b": 3})), {"a": 1, "b": 3}),
        (Counting({"a": 1}, client=object()), "<culpable:object Counting>"),
        (MappingProxyType(Counting({}, client=object())), "<culpable:object mappingproxy>"),
    ],
    ids=["own dict", "UserDict", "proxy and chain", "service", "proxy of a service"],
)
def test_a_mapping_is_read_only_where_it_is_in_memory(mapping, shown):
    assert (recorded(mapping), Counting.fetched) == (shown, 0)


def test_a_field_that_would_have_to_be_fetched_is_a_placeholder():
    @dataclasses.dataclass(init=False)
    class User:
        name: str
        orders: list

    User.orders = property(lambda self: pytest.fail("it was fetched"))
    user = User()
    user.name = "Ada"
    assert recorded(user) == {"name": "Ada", "orders": "<culpable:cut not loaded>"}


def test_a_stream_keeps_no_more_than_a_value_may_hold():
    speak = agent(name="speak")(lambda: (yield from ("x" * 900_000 for _ in range(30))))
    result = Monitor().run(lambda: sum(map(len, speak())))
    assert result.output == 27_000_000
    assert len(result.run.steps[0].output) == 18
    assert result.run.steps[0].output[-1].startswith("<culpable:cut")
