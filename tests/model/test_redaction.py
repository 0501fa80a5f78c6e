import json
import re
from collections import namedtuple

import pytest
from pydantic import BaseModel, Field, SecretStr, field_validator

from culpable import HandoffViolation, Monitor, agent
from culpable.testing import ScriptedJudge

SECRET = "sk-live-12345678"


def all_that_left(tmp_path, caplog, pipeline, **options):
    caplog.set_level("INFO")
    judge = ScriptedJudge({"outcome": False})
    result = Monitor(judge=judge, outcome="Good.", record=tmp_path, **options).run(pipeline)
    texts = [caplog.text, str(result.verdict), json.dumps(result.run.to_dict())]
    texts += [question.prompt for question in judge.questions]
    return result, "".join(texts + [path.read_text() for path in tmp_path.iterdir()])


@pytest.mark.parametrize(
    "payload",
    [
        {"API_KEY": SECRET},
        {"a": [{"headers": {"Authorization": f"Bearer {SECRET}"}}]},
        {"openaiApiKey": SECRET},
        {"credentials": {"user": "u", "value": SECRET}},
        {"anything": SecretStr(SECRET)},
        {"body": json.dumps({"password": SECRET})},
        [json.dumps({"api_key": SECRET})] * 20,
        [(b"Authorization", SECRET)],
        namedtuple("Login", "user password")("u", SECRET),
    ],
)
def test_a_secret_reaches_no_judge_log_or_store_even_where_it_was_copied(payload, tmp_path, caplog):
    @agent(rubric="Fine.")
    def call(request):
        return f"used {SECRET}"

    @agent
    def fail(text):
        raise RuntimeError(f"rejected {SECRET}")

    def pipeline():
        with pytest.raises(RuntimeError):
            fail(call(payload))
        return payload

    result, left = all_that_left(tmp_path, caplog, pipeline)
    assert result.output is payload
    assert SECRET not in left
    assert "used <culpable:redacted>" in left


def test_a_lone_parameter_is_known_by_its_name_and_token_counts_are_kept():
    login = agent(lambda password: {"max_tokens": 5, "has_password": True})
    step = Monitor().run(lambda: login("abc")).run.steps[0]
    assert (step.input, step.output) == (
        "<culpable:redacted>",
        {"max_tokens": 5, "has_password": True},
    )


def test_a_contract_sees_the_secret_and_its_violation_does_not():
    class Login(BaseModel):
        password: str = Field(max_length=8)

        @field_validator("password")
        @classmethod
        def not_short(cls, value):
            assert len(value) > 3, f"{value} is short"
            return value

    login = agent(accepts=Login)(lambda form: None)
    assert Monitor(strict=True).run(login, {"password": "12345678"}).verdict.status == "passed"
    for password in ("zq7", SECRET):
        with pytest.raises(HandoffViolation) as raised:
            Monitor(strict=True).run(login, {"password": password})
        assert password not in repr(raised.value) + str(raised.value.__notes__)


def test_the_users_own_keys_patterns_and_functions_apply(tmp_path, caplog):
    @agent(rubric="Fine.")
    def reply(customer):
        return f"{customer['SSN']} {customer['note']}"

    rules = ["ssn", re.compile(r"\S+@\S+"), lambda text: text.replace("Ada", "someone")]
    customer = {"SSN": "078-05-1120", "note": "Ada, ada@example.com"}
    result, left = all_that_left(tmp_path, caplog, lambda: reply(customer), redact=rules)
    assert "078-05-1120" in result.output
    assert not re.search("078-05|example.com|Ada", left)


def test_a_redactor_that_raises_hides_the_text_and_leaves_a_gap(tmp_path, caplog):
    echo = agent(lambda text: text)
    result, left = all_that_left(tmp_path, caplog, lambda: echo("private"), redact=lambda _: 1 / 0)
    assert result.output == "private"
    assert "private" not in left
    assert any("ZeroDivisionError" in gap.reason for gap in result.verdict.gaps)


def test_a_check_sees_what_was_really_there_but_cannot_quote_a_secret():
    def is_strong(step):
        assert step.output["password"].startswith("long"), f"weak: {step.output}"
        return len(step.output["many"]) == 100_001

    make = agent(checks=[is_strong])(lambda text: {"password": text[::-1], "many": [0] * 100_001})
    monitor = Monitor(outcome=lambda run: run.output["password"] == "long")
    assert [check.status for check in monitor.run(make, "gnol").verdict.checks] == ["pass", "pass"]
    cause = monitor.run(make, "7qz").verdict.cause
    assert cause.reason.startswith("weak") and "zq7" not in cause.reason


def test_a_streamed_token_is_text_and_a_credential_is_not():
    chunks = [{"token": "Refunds "}, {"token": "processing"}, {"token": "30"}, {"token": SECRET}]
    recorded = Monitor().run(lambda: chunks).run.output
    assert recorded == [*chunks[:3], {"token": "<culpable:redacted>"}]


@pytest.mark.parametrize("rules", [None, ["plan"]])
def test_edges_follow_the_values_as_they_were_before_redaction(rules):
    sign = agent(name="sign")(lambda config: {"plan": f"call with {config['api_key']} today"})
    send = agent(name="send")(lambda signed: "Sent.")
    aside = agent(name="aside")(lambda: "Nothing.")

    def pipeline():
        signed = sign({"api_key": SECRET})
        aside()
        return send(signed)

    run = Monitor(redact=rules).run(pipeline).run
    assert SECRET not in repr(vars(run))
    assert (0, 2) in {(edge.source, edge.target) for edge in run.edges if edge.observed}
