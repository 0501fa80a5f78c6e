import os
import subprocess
import sys

import pytest

from culpable import Monitor, agent

AGENTS = "from culpable import agent\n\nspecs = {'count': agent(returns=int)}\n"


@pytest.mark.parametrize(
    ("words", "status"), [(["show"], 0), (["check", "--agents", "today:specs"], 141)]
)
def test_a_gate_does_not_pass_because_its_reader_left(tmp_path, words, status):
    (tmp_path / "today.py").write_text(AGENTS)
    Monitor(record=tmp_path / "runs").run(agent(name="count")(lambda text: "five"), "How many?")
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "culpable", *words, "runs"]
    done = subprocess.run(command, cwd=tmp_path, stdout=writing, check=False)
    os.close(writing)
    assert done.returncode == status
