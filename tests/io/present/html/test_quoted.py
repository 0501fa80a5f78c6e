"""The review's quotations and the broken rule, marked where they stand, in Chromium."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from tests.io.present.html.pages import HOSTILE, chat_run, one_step, report_on, reviewed

from culpable import Run, Step

pytestmark = pytest.mark.browser
expect = pytest.importorskip("playwright.sync_api").expect

RULE = "Never refund an order\nthat has shipped."
PROMPT = "🙂 Be kind.\n" * 300 + f"- {RULE}\n" + "Be brief.\n" * 300


def calling(name, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    call = {"id": name, "type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


ORDER = {"lines": [{"item": n, "status": "shipped"} for n in range(90)], "status": "shipped"}
CHAT = [
    {"role": "system", "content": PROMPT},
    {"role": "user", "content": "🙂🙂 Please refund order 17, which has shipped."},
    calling("look_up", order=17),
    {"role": "tool", "tool_call_id": "look_up", "content": json.dumps(ORDER)},
    calling("refund", order=17, amount=250),
    {"role": "tool", "tool_call_id": "refund", "content": "Done."},
    {"role": "assistant", "content": "It has shipped, and I refunded it."},
]


@pytest.mark.parametrize(
    ("step", "words", "marked", "speaker"),
    [
        (0, "which has shipped.", ["which has shipped."], "user"),
        (1, '{"item": 45, "status": "shipped"}', ["45", "shipped"], "look_up"),
        (2, 'assistant calls refund: {"order": 17, "amount": 250}', ["17", "250"], "assistant"),
        (4, "It has shipped", ["It has shipped"], "assistant"),
    ],
)
def test_a_quotation_is_marked_in_its_own_turn_and_step(
    open_report, tmp_path, step, words, marked, speaker
):
    page = open_report(reviewed(tmp_path, chat_run(tmp_path, CHAT), 2, [(step, words)]))
    expect(page.locator(".conversation .quoted")).to_have_text(marked)
    expect(page.locator(".turn:has(.quoted) .speaker b")).to_have_text([speaker])
    page.locator(".quotation").get_by_role("link", name=f"step {step}").click()
    expect(page.locator("figcaption").first).to_contain_text(f"(step {step})")
    expect(page.locator(".payloads .quoted")).to_have_text(marked)
    expect(page.locator(".payloads .quoted").first).to_be_in_viewport()


def test_the_prompt_opens_at_the_broken_sentence(open_report, tmp_path):
    file = reviewed(tmp_path, chat_run(tmp_path, CHAT), 2, rule=" ".join(RULE.split()))
    prompt = open_report(file).locator(".prompt")
    prompt.scroll_into_view_if_needed()
    assert prompt.locator(".json").text_content() == PROMPT
    assert prompt.locator("mark").text_content() == RULE
    expect(prompt.locator("mark")).to_be_in_viewport()


def test_the_prompt_is_the_accused_agents_though_another_has_the_sentence(open_report, tmp_path):
    steps = []
    for name in ("triage", "refunds"):
        prompt = [{"role": "system", "content": f"You are {name}. Never refund."}, CHAT[1]]
        own = len(steps)
        steps.append(Step(index=own, agent=name, input="Hello.", output="Refunded."))
        steps.append(Step(index=own + 1, agent="gpt", kind="model", parent=own, input=prompt))
    run = Run(id="r", steps=tuple(steps), output="Refunded.")
    page = open_report(reviewed(tmp_path, run, 2, rule="Never refund."))
    expect(page.locator(".prompt .json")).to_have_text("You are refunds. Never refund.")


def test_a_live_agent_that_the_review_accused_is_marked_throughout(open_report, tmp_path):
    example = Path(__file__).parents[4] / "examples" / "reviewed_refund.py"
    recording = os.environ | {"CULPABLE_RECORD": str(tmp_path / "runs")}
    subprocess.run([sys.executable, example], env=recording, check=True, capture_output=True)
    page = open_report(report_on(tmp_path / "runs"))
    expect(page.locator(".prompt mark")).to_have_text(
        "Refund only the item that the customer names."
    )
    expect(page.locator(".payloads .quoted")).to_have_text(["I-1"])
    expect(page.locator(".finding .source")).to_contain_text("reviewed_refund.py:")
    expect(page.locator(".node.bad .name", has_text="desk")).to_have_count(1)
    expect(page.locator(".node.fair")).to_have_count(0)
    page.locator(".quotation a").last.click()
    expect(page.locator(".payloads .quoted")).to_have_text(["I-2", "rug"])


def test_a_rule_and_its_quotations_stay_text(open_report, tmp_path):
    rule, quoted = f"Never refund a shipped order. {HOSTILE}", f"It has shipped. {HOSTILE}"
    page = open_report(reviewed(tmp_path, one_step("r", {"a": quoted}), 0, [(0, quoted)], rule))
    page.locator("a.row", has_text=f"Rule: “{rule}”").click()
    expect(page.locator(".finding")).to_contain_text(f"“{quoted}” · step 0")
    expect(page.locator(".finding")).to_contain_text(f"Rule: “{rule}”")
    expect(page.locator("mark")).to_have_text(quoted)
    assert page.evaluate("window.ran") is None
