import io

from tests.scores.traffic import recorded

from culpable._cli import main
from culpable._io.present.terminal import progress


class Screen(io.StringIO):
    def isatty(self):
        return True


def test_a_terminal_shows_progress_below_the_warnings_and_then_erases_it(
    tmp_path, monkeypatch, capsys
):
    recorded(5, record=tmp_path)
    (tmp_path / "torn [red].jsonl").write_text("junk")
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setattr("sys.stderr", screen := Screen())
    monkeypatch.setenv("TERM", "xterm")
    assert main(["score", str(tmp_path), "--json"]) == 0
    shown = screen.getvalue()
    assert "culpable: 0 runs after 0 s" in shown
    assert f"skipped {tmp_path}/torn [red].jsonl, line 1: not JSON" in shown
    assert shown.endswith("\x1b[2K")
    assert capsys.readouterr().out.startswith('{"culpable_scorecard"')
