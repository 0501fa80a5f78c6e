"""A command that imports a script must not let it serve its requests again."""

import os
import runpy
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from culpable import Monitor, read
from culpable._cli import main

APP = """
import asyncio, contextlib, threading
from pathlib import Path
from culpable import Monitor, agent

def pay(order):  # It is not marked, so only stopping the run keeps it from acting.
    Path("ledger").write_text(order)

@agent(effects=True)
def refund(order):
    pay(order)

@agent(role="tool")
def cancel(order):
    pay(order)

@agent(role="tool", effects=False)
def look_up(order):
    return order

def support(order):
    return look_up(order)

monitor = Monitor(record="runs", replayable=True)
"""
BARE_TOOL = """
from langchain_core.tools import tool
tool("charge", description="Charges the card.")(pay).invoke("A1")
"""
ADVICE = 'Put it under `if __name__ == "__main__":`'
VERIFY = ["verify", "runs", "--pipeline", "desk_script.py:support"]


@pytest.fixture
def script(tmp_path, monkeypatch):
    """Records one run, and gives the function that adds top-level code to the script."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    path = Path("desk_script.py")
    path.write_text(APP)
    Monitor(record="runs").run(runpy.run_path(str(path))["support"], "A1")
    yield lambda code: path.write_text(APP + textwrap.dedent(code))
    sys.modules.pop("desk_script", None)


def nothing_happened():
    return not Path("ledger").exists() and len(list(read("runs"))) == 1


@pytest.mark.parametrize(
    "code",
    [
        'monitor.run(pay, "A1")',
        'Monitor(enabled=False).run(pay, "A1")',
        'with monitor.start("A1"): pay("A1")',
        'asyncio.run(monitor.arun(asyncio.to_thread, pay, "A1"))',
        'refund("A1")',
        'cancel("A1")',
        'with contextlib.suppress(Exception): refund("A1")\npay("A1")',
        'for order in "AB":\n  with contextlib.suppress(BaseException): monitor.run(pay, order)',
        'try: refund("A1")\nexcept BaseException: raise SystemExit(0)',
        """
        from concurrent.futures import ThreadPoolExecutor
        with ThreadPoolExecutor() as pool: pool.submit(monitor.run, pay, "A1")
        """,
        BARE_TOOL,
    ],
)
def test_a_script_is_stopped_before_it_acts(script, capsys, code):
    script(code)
    assert main([*VERIFY, "--replayable"]) == 2
    out, err = capsys.readouterr()
    assert not out and ADVICE in err and nothing_happened()


@pytest.mark.parametrize(
    "words",
    [
        [*VERIFY, "--dry-run"],
        ["check", "runs", "--agents", "desk_script"],
        ["score", "runs", "--agents", "desk_script"],
        ["diagnose", "runs", "--judge", "desk_script:judge"],
    ],
)
def test_every_command_names_the_line(script, capsys, words):
    script('monitor.run(pay, "A1")')
    assert main(words) == 2
    err = capsys.readouterr().err
    assert f"desk_script.py:{len(APP.splitlines()) + 1} starts a run as it is imported" in err
    assert nothing_happened()


def test_a_script_may_read_as_it_loads_and_serve_as_the_main_program(script):
    script('look_up("A1")\nif __name__ == "__main__": monitor.run(pay, "A1")')
    assert main([*VERIFY, "--replayable"]) == 0 and nothing_happened()


def test_the_callers_own_runs_go_on_after_a_refusal(script):
    script('refund("A1")')
    assert main(VERIFY) == 2
    assert Monitor().run(str.upper, "a").output == "A"


def test_a_thread_that_outlives_the_import_is_stopped_too(script):
    script(
        """
        go, tried = threading.Event(), []
        def serve():
            go.wait()
            with contextlib.suppress(BaseException):
                tried.append("A1")
                monitor.run(pay, "A1")
        server = threading.Thread(target=serve, daemon=True)
        server.start()
        """
    )
    assert main([*VERIFY, "--dry-run"]) == 0
    module = sys.modules["desk_script"]
    module.go.set()
    module.server.join()
    assert module.tried and nothing_happened()


@pytest.mark.parametrize(
    "code", ['while True:\n  with contextlib.suppress(BaseException): refund("A1")', BARE_TOOL]
)
def test_the_command_ends_on_an_endless_loop_and_on_a_script_with_no_adapter(script, code):
    script(code)
    command = [sys.executable, "-m", "culpable", *VERIFY]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ, check=False)
    assert done.returncode == 2 and ADVICE in done.stderr and nothing_happened()


@pytest.mark.parametrize(
    ("words", "status"),
    [
        ([*VERIFY, "--status", "attributed"], 1),
        ([*VERIFY, "--status", "attributed", "--dry-run"], 0),
        ([*VERIFY, "--timeout", "0"], 2),
        (["verify", "no-such-runs", *VERIFY[2:]], 2),
    ],
)
def test_nothing_is_imported_when_there_is_nothing_to_run(script, words, status):
    script('pay("A1")')
    assert main(words) == status and nothing_happened()


@pytest.mark.parametrize(
    "code", ['monitor.run(pay, "A1")', 'with contextlib.suppress(BaseException): refund("A1")']
)
def test_a_fixture_that_imports_a_script_is_stopped(pytester, code):
    pytester.makepyfile(desk_script=APP + code)
    pytester.makepyfile(
        test_desk="""
        import pytest

        @pytest.fixture
        def culpable_pipeline():
            import desk_script
            return desk_script.support

        def test_one(culpable_pipeline): pass
        """
    )
    result = pytester.runpytest_subprocess("-p", "no:asyncio")
    result.assert_outcomes(errors=1)
    assert ADVICE in result.stdout.str() and not (pytester.path / "ledger").exists()
