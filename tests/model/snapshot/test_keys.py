"""Secrets with no name beside them, and passwords with symbols in them."""

import base64
import contextlib
import hashlib
import json
import logging
import random
import string
import uuid

import pytest
from langchain_core.tools import tool
from langgraph.graph import START, StateGraph

from culpable import Monitor, agent, read
from culpable.testing import ScriptedJudge
from culpable_adapters.langgraph import watch

HIDDEN = "<culpable:redacted>"
ALNUM = string.ascii_letters + string.digits
DICE = random.Random(22)


def noise(length, letters=ALNUM):
    return "".join(DICE.choices(letters, k=length))


def encoded(data):
    return base64.urlsafe_b64encode(json.dumps(data).encode()).decode().rstrip("=")


def pem(kind, lines):
    return "\n".join([f"-----BEGIN {kind}-----", *lines, f"-----END {kind}-----"])


KEYS = {
    "OpenAI": "sk-proj-" + noise(120, ALNUM + "-_"),
    "OpenAI, older": "sk-" + noise(48),
    "Anthropic": "sk-ant-api03-" + noise(95, ALNUM + "-_"),
    "DeepSeek": "sk-" + noise(32, "0123456789abcdef"),
    "Langfuse": f"sk-lf-{uuid.UUID(int=DICE.getrandbits(128))}",
    "AWS": "AKIA" + noise(16, string.ascii_uppercase + "234567"),
    "GitHub": "ghp_" + noise(36),
    "GitHub, fine-grained": f"github_pat_{noise(22)}_{noise(59)}",
    "GitLab": "glpat-" + noise(20),
    "Slack": f"xoxb-{noise(12, string.digits)}-{noise(13, string.digits)}-{noise(24)}",
    "Stripe": "rk_live_" + noise(24),
    "Google": "AIza" + noise(35, ALNUM + "-_"),
    "Hugging Face": "hf_" + noise(34, string.ascii_letters),
    "Groq": "gsk_" + noise(52),
    "SendGrid": f"SG.{noise(22)}.{noise(43)}",
    "JWT": f"{encoded({'alg': 'HS256'})}.{encoded({'sub': 'ada'})}.{noise(43)}",
    "PEM": pem("RSA PRIVATE KEY", [noise(64, ALNUM + "+/") for _ in range(3)] + ["AB=="]),
}


def recorded(value, **options):
    return Monitor(**options).run(lambda given: None, value).run.input


@pytest.mark.parametrize("vendor", KEYS)
def test_a_key_is_hidden_and_the_text_around_it_is_kept(vendor):
    for sentence in ("Why is {} refused?", "Use ({}).", "{}", "\u30ad\u30fc\u306f{}\u3067\u3059"):
        assert recorded(sentence.format(KEYS[vendor])) == sentence.format(HIDDEN)
    as_json = recorded(json.dumps({"log": f"Tried:\n{KEYS[vendor]}\nand failed"}))
    assert json.loads(as_json) == {"log": f"Tried:\n{HIDDEN}\nand failed"}


@pytest.mark.parametrize(
    "place",
    [
        lambda key: {key: "is in use"},
        lambda key: [{"row": n, "note": key if n == 30 else "none"} for n in range(50)],
        lambda key: f"\ud800 {key}",
        lambda key: "words " * 20_000 + key,
        lambda key: key.encode(),
    ],
    ids=["as a key", "in a column", "beside a lone surrogate", "in a long text", "as bytes"],
)
def test_a_key_is_hidden_wherever_it_stands(place):
    assert KEYS["GitHub"][4:] not in json.dumps(recorded(place(KEYS["GitHub"])))


def test_a_private_key_that_was_cut_short_is_hidden_up_to_where_it_ends():
    cut = KEYS["PEM"][:130]
    assert recorded(f"I have {cut} and no more.") == f"I have {HIDDEN} and no more."


def test_the_secret_half_of_an_aws_key_is_hidden_beside_its_id():
    assert recorded(f"{KEYS['AWS']},{noise(40, ALNUM + '+/')}") == f"{HIDDEN},{HIDDEN}"


@pytest.mark.parametrize(
    "text",
    [
        f"Order {uuid.UUID(int=DICE.getrandbits(128))} at {hashlib.sha256(b'a').hexdigest()}",
        f"call_{noise(24)} chatcmpl-{noise(29)} toolu_01{noise(22)} cus_{noise(14)}",
        f"task-{noise(32)} disk_{noise(32)} pk_live_{noise(24)}",
        "See sk-learn-pipelines-for-beginners-2024 and hf_hub_download_with_retries_enabled.",
        "Set it to sk-" + "x" * 40,
        "The ASIAPACIFICREGIONONE desk",
        f"Next page: {encoded({'offset': 100, 'sort': 'created_at'})}.",
        pem("CERTIFICATE", [noise(64)]) + pem("PUBLIC KEY", [noise(64)]),
        pem("PRIVATE KEY", ["and ends with"]),
        base64.b64encode(DICE.randbytes(30_000)).decode(),
        "password = request.form['password1']; password=get_password(user_1)",
        'password: Optional[str] = input("Password: ") + "!"',
        "Password: **required**. The password is incorrect! The password is 12 letters long.",
        "Password: ******** or password: <your-password-1> or password=${DB_PASSWORD_2}",
        "Token: 1,234,567 used. Your password is 8-character at least. password=form.newUserName",
        "Credentials: https://docs.example/v2/login",
        "arn:aws:secretsmanager:eu-west-1:123456789012:secret:prod-db-1AbCdE",
    ],
    ids=lambda text: text[:12],
)
def test_ids_hashes_code_and_prose_stay_readable(text):
    assert recorded(text) == text


@pytest.mark.parametrize(
    "password",
    [
        "Tr0ub4dor&3xyz",
        "p@ssw0rd!#x",
        "a1!b,c;d(e)f",
        "#Xk9$mQ'2<v",
        "no$digits%here",
        "Sunshine!",
        "s3(r3t)x",
        "h\u00e4n9/se",
    ],
)
@pytest.mark.parametrize(
    "form",
    [
        "password: {}",
        "Password: {}. Thanks",
        "**Password:** {}\nUser: ada",
        "DB_PASSWORD={}\nDEBUG=1",
        "login(password={}, user=ada)",
        "Server=db;Password={};Initial Catalog=shop",
        "user=ada&password={}&remember=1",
        "My password is {} I think",
        'password: "{}"',
        '{{"note": "password: {}", "n": 1}}',
    ],
)
def test_a_named_password_is_hidden_whole(form, password):
    if password == "Sunshine!" and " is " in form:
        password += "x"  # In a sentence it reads as "the password is wrong!" does.
    assert recorded(form.format(password)) == form.format(HIDDEN)


def test_a_password_in_a_url_may_hold_what_should_have_been_escaped():
    assert recorded("postgres://app:ab#c/d?e1@db/prod") == f"postgres://app:{HIDDEN}@db/prod"


def everything_told(secret, folder, caplog):
    @agent(rubric="Does its job.", returns=int)
    def relay(text):
        return text

    @agent
    def connect(text):
        raise OSError(f"Refused {secret}")

    judge = ScriptedJudge()
    with caplog.at_level(logging.INFO), contextlib.suppress(OSError):
        Monitor(judge=judge, record=folder).run(lambda text: connect(relay(text)), f"Try {secret}")
    stored = [path.read_text(errors="replace") for path in folder.iterdir()]
    return "".join([*stored, caplog.text, repr(judge.questions)])


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("OPENAI_API_KEY", "{}"),
        ("MISTRAL_KEY", "{}"),
        ("DB_PASSWORD", "{}"),
        ("DATABASE_URL", "postgres://app:{}@db/prod"),
    ],
)
def test_a_secret_of_the_environment_reaches_nobody(monkeypatch, tmp_path, caplog, name, value):
    secret = noise(32)
    assert recorded(secret) == secret
    monkeypatch.setenv(name, value.format(secret))
    told = everything_told(secret, tmp_path, caplog)
    assert f"Refused {HIDDEN}" in told
    assert secret not in told


def test_a_variable_that_a_step_sets_is_hidden_in_the_same_run(monkeypatch):
    secret = noise(12)

    @agent
    def load_settings(path):
        monkeypatch.setenv("SEARCH_API_KEY", secret)
        return f"Loaded {secret}"

    assert Monitor().run(load_settings, ".env").run.output == f"Loaded {HIDDEN}"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("OPENAI_API_KEY", "not-needed"),
        ("POSTGRES_PASSWORD", "postgres"),
        ("GOOGLE_APPLICATION_CREDENTIALS", "/etc/shop/service-account.json"),
        ("SORT_KEY", "created_at_timestamp"),
        ("PWD", "/home/ada/shop2"),
        ("LANGFUSE_PUBLIC_KEY", noise(32)),
        ("GIT_COMMIT", hashlib.sha1(b"a").hexdigest()),
    ],
)
def test_a_variable_that_holds_no_secret_stays_readable(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    assert recorded(f"It says {value}") == f"It says {value}"


def test_an_imported_chat_loses_its_keys(monkeypatch, tmp_path):
    monkeypatch.setenv("OPENAI_API_KEY", own := noise(30))
    messages = [
        {"role": "user", "content": f"Is it {KEYS['Anthropic']} or {own}?"},
        {"role": "assistant", "content": f"Neither, it is {KEYS['JWT']}."},
    ]
    (tmp_path / "chat.json").write_text(json.dumps({"messages": messages}))
    (run,) = read(tmp_path / "chat.json")
    shown = json.dumps(run.to_dict())
    assert f"Is it {HIDDEN} or {HIDDEN}?" in shown
    assert f"Neither, it is {HIDDEN}." in shown
    assert not any(secret in shown for secret in (own, KEYS["Anthropic"], KEYS["JWT"]))


def test_a_users_key_hides_a_lone_parameter_from_all_but_its_checks():
    @agent(accepts=int, checks=[lambda step: step.input == 4711])
    def unlock(pin):
        return "open"

    verdict = Monitor(redact=["PIN"]).run(lambda: unlock(4711)).verdict
    assert verdict.run.steps[0].input == HIDDEN
    assert [check.status for check in verdict.checks] == ["pass", "pass"]
    assert Monitor().run(lambda: unlock(4711)).run.steps[0].input == 4711


def test_a_secret_number_is_hidden_in_its_copies():
    hidden = recorded({"account": 73019284, "from": 73019284}, redact=["account"])
    assert hidden == {"account": HIDDEN, "from": HIDDEN}


@pytest.mark.parametrize("agents", [None, {"unlock": agent(version=2)}])
def test_a_users_key_hides_the_lone_parameter_of_a_run_and_of_a_tool(agents):
    @tool
    @agent
    def unlock(pin: str):
        """Opens the door."""
        return "open"

    monitor = Monitor(redact=["pin"])
    assert monitor.run(lambda pin: "open", "4711").run.input == HIDDEN
    builder = StateGraph(dict).add_node("door", lambda _: {"door": unlock.invoke({"pin": "4711"})})
    app = watch(builder.add_edge(START, "door").compile(), monitor, agents=agents)
    assert app.invoke({}).verdict.run.steps[-1].input == HIDDEN
