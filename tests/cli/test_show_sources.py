"""`culpable show` says where to look: the prompt, the code and the application's own keys."""

from tests.cli.test_markdown import NEW, RULE, reviewed

from culpable import Monitor, agent
from culpable._cli import main


def test_a_judged_cause_is_shown_with_its_prompt(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    reviewed(NEW, has_mistake=True)
    main(["show", "runs"])
    shown = capsys.readouterr().out
    assert "the prompt of refunds" in shown and f">>>{RULE}<<<" in shown


def test_a_run_shows_its_metadata_and_a_step_its_source(tmp_path, capsys):
    with Monitor(record=tmp_path).start("shop", "lamp", metadata={"tenant": "acme"}) as result:
        agent(name="echo")(lambda text: text)("lamp")
    main(["show", str(tmp_path)])
    assert "tenant=acme" in capsys.readouterr().out
    main(["show", str(tmp_path), "--step", "0"])
    assert result.run.steps[0].source in capsys.readouterr().out
