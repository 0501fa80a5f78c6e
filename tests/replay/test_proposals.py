from pydantic import BaseModel
from tests.replay.refunds import CURRENT, STALE, desk, gaps_of, says_30_days

from culpable import Monitor, Repair, Signal, agent
from culpable.testing import ScriptedJudge


class Page(BaseModel):
    title: str
    days: int


def proposing(outputs, prompts=None, script=None):
    def generate(prompt, schema):
        if prompts is not None:
            prompts.append(prompt)
        for name, output in outputs.items():
            if f'\n"{name}"\n' in prompt:
                return {"output": output}
        raise RuntimeError("no idea")

    return ScriptedJudge(script, generate=generate)


def diagnosed(pipeline, judge, outcome=says_30_days, **options):
    run = Monitor().run(pipeline, "Can I return this?").run
    return Monitor(judge=judge, outcome=outcome).diagnose(run, **{"replay": pipeline} | options)


def test_the_judge_proposes_repairs_without_sight_of_later_steps():
    prompts = []
    verdict = diagnosed(desk()[0], proposing({"retrieve": [CURRENT, STALE]}, prompts))
    assert (verdict.cause.agent, verdict.cause.basis) == ("retrieve", "replayed")
    (about_retrieve,) = [each for each in prompts if '\n"retrieve"\n' in each]
    assert "2019 terms" in about_retrieve
    assert "You have" not in about_retrieve
    assert not any("Kind regards" in each for each in prompts)


def test_a_proposal_that_breaks_the_contract_is_not_tried():
    support, calls = desk(retrieve={"returns": list[Page]})
    verdict = diagnosed(support, proposing({"retrieve": [{"days": 30}]}))
    assert verdict.cause is None
    assert "retrieve, repair: no repair was proposed" in gaps_of(verdict)
    assert calls["draft"] == 1


def test_a_judge_and_a_complaint_stand_in_for_an_outcome():
    judge = ScriptedJudge({"outcome": lambda question: "90" not in question.output})
    signals = [Signal(kind="rating", value=0), Signal(kind="comment", value="It is not 90 days!")]
    repairs = [Repair.output("retrieve", [CURRENT])]
    verdict = diagnosed(desk()[0], judge, None, signals=signals, repairs=repairs)
    assert (verdict.cause.agent, verdict.cause.basis) == ("retrieve", "replayed")
    assert "It is not 90 days!" in judge.questions[0].rubric


def test_a_judge_that_cannot_generate_proposes_nothing():
    assert "nothing to try" in gaps_of(diagnosed(desk()[0], ScriptedJudge()))


def test_a_repair_that_cannot_be_run_is_assessed_and_stays_judged():
    judge = ScriptedJudge(generate=lambda *_: {"reason": "The draft would follow.", "mends": "yes"})
    repairs = [Repair.output("retrieve", [CURRENT]), Repair.output("sign", "30 days")]
    verdict = diagnosed(desk()[0], judge, replay=None, repairs=repairs)
    assert (verdict.cause.agent, verdict.cause.basis) == ("retrieve", "judged")
    assert verdict.secondary == ()


def test_the_judges_opinion_of_a_repair_clears_nobody():
    def generate(prompt, schema):
        return {"reason": "", "mends": "yes" if "output of retrieve" in prompt else "no"}

    support, _ = desk(analytics={"checks": [lambda step: False]})
    repairs = [Repair.output("retrieve", [CURRENT]), Repair.remove("analytics")]
    verdict = diagnosed(support, ScriptedJudge(generate=generate), replay=None, repairs=repairs)
    assert ([each.agent for each in verdict.secondary], verdict.bystanders) == (["analytics"], ())


def test_the_judge_is_not_asked_to_make_up_a_tools_result():
    prompts = []
    lookup = agent(name="lookup", role="tool")(lambda ticket: 90)
    draft = agent(name="draft")(lambda days: f"{days} days")
    diagnosed(lambda ticket: draft(lookup(ticket)), proposing({"lookup": 30}, prompts))
    assert not any("should have given" in each for each in prompts)


def test_a_repairs_schema_lets_a_dropped_field_be_put_back():
    shapes = []
    judge = ScriptedJudge(generate=lambda prompt, schema: shapes.append(schema["properties"]))
    diagnosed(desk()[0], judge)
    (pages,) = {
        str(each["output"]["items"]) for each in shapes if "items" in each.get("output", ())
    }
    assert "'additionalProperties': True" in pages
