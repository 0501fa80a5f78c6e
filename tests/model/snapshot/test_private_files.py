import os
import stat
import subprocess
import sys

import pytest

from culpable import Monitor, agent

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")


@pytest.fixture
def report(tmp_path):
    Monitor(record=tmp_path / "runs").run(agent(name="answer")(lambda text: "Yes."), "Private.")

    def write(output):
        command = [sys.executable, "-m", "culpable", "report", "runs", "-o", output]
        return subprocess.run(command, cwd=tmp_path, umask=0o022, capture_output=True, check=True)

    return write


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_a_report_and_its_new_folder_are_closed_to_others(report, tmp_path):
    report("out/report.html")
    assert mode_of(tmp_path / "out") == 0o750
    assert [mode_of(path) for path in (tmp_path / "out").iterdir()] == [0o640]


@pytest.mark.parametrize(("before", "after"), [(0o644, 0o640), (0o600, 0o600)])
def test_a_report_over_an_old_one_is_no_more_open_than_either(report, tmp_path, before, after):
    old = tmp_path / "old.html"
    old.touch()
    old.chmod(before)
    (tmp_path / "link.html").symlink_to(old)
    report("link.html")
    assert mode_of(old) == after
    assert b"<html" in old.read_bytes()


def test_a_report_can_go_to_a_pipe_by_its_name(report):
    assert b"<html" in report("/dev/stdout").stdout
