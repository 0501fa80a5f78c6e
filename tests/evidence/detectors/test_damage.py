"""Replies as providers send them, and content damaged on its way, each beside healthy twins."""

import base64
import random

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import PIIMiddleware
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.tools import StructuredTool
from tests.evidence.detectors.kit import asker, disliked

from culpable import Monitor, agent
from culpable_adapters.langgraph import watch

PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n" + random.Random(1).randbytes(3000)).decode()
IMAGE = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG}"}}


class Scripted(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self.bind(tools=[{"name": each.name} for each in tools])


def chat(*replies, asked="When do you open?", tools=(), **options):
    graph = create_agent(Scripted(messages=iter(replies)), list(tools), name="desk", **options)
    return watch(graph).invoke({"messages": [{"role": "user", "content": asked}]}).verdict


def calling(name, **arguments):
    return AIMessage("", tool_calls=[{"name": name, "args": arguments, "id": name}])


def giving(name, result):
    return StructuredTool.from_function(lambda to="": result, name=name, description=name)


def category(verdict):
    """That of the cause after a thumbs-down. A run without one has no warning either."""
    cause = disliked(verdict).cause
    assert cause or not verdict.warnings
    return cause and cause.category


@pytest.mark.parametrize(
    ("metadata", "found"),
    [
        ({"finish_reason": "STOP"}, None),
        ({"finish_reason": "stopstop"}, None),
        ({"finish_reason": "FinishReason.STOP"}, None),
        ({"finish_reason": 1}, None),
        ({"stop_reason": "stop_sequence"}, None),
        ({"finish_reason": "eos_token"}, None),
        ({"finish_reason": "unknown"}, None),
        ({"finish_reason": "all_said", "normalized_finish_reason": "stop"}, None),
        ({"prompt_feedback": {"block_reason": 0}}, None),
        ({"finish_reason": "a_reason_of_next_year"}, "unfinished"),
        ({"finish_reason": "OTHER", "normalized_finish_reason": "other"}, "unfinished"),
        ({"stop_reason": "server_timeout"}, "unfinished"),
        ({"finish_reason": "NEW_FILTER", "normalized_finish_reason": "content_filter"}, "filtered"),
        ({"finish_reason": "out_of_room", "normalized_finish_reason": "length"}, "cut_off"),
        ({"status": "incomplete", "incomplete_details": {"reason": "content_filter"}}, "filtered"),
        ({"prompt_feedback": {"block_reason": "OTHER"}}, "filtered"),
    ],
)
def test_any_ending_but_a_normal_one_is_a_fault(metadata, found):
    cause = chat(AIMessage("We open at", response_metadata=metadata)).cause
    assert (cause and cause.category) == found


def test_a_paused_turn_that_is_continued_is_whole():
    ask = asker({"content": "Let me look.", "finish_reason": "pause_turn"}, "At nine.")
    desk = agent(name="desk")(lambda question: ask(f"{question} {ask(question)}"))
    assert category(Monitor().run(desk, "When do you open?").verdict) is None


@pytest.mark.parametrize(
    "block",
    [
        {"type": "reasoning_content", "reasoning_content": {"text": "Hm."}},
        {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}},
        {"type": "a_block_of_next_year", "data": 1},
        IMAGE,
    ],
)
def test_text_is_read_whatever_stands_beside_it(block):
    stuck = {"type": "text", "text": "We open at nine each day. " * 10}
    assert chat(AIMessage([block, stuck])).cause.category == "repetition"


def test_a_reply_that_is_only_a_picture_is_not_blank():
    assert category(chat(AIMessage([IMAGE]))) is None


def anthropic_search(result):
    call = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}
    return [call, {"type": "web_search_tool_result", "tool_use_id": "s", "content": result}]


def openai_call(status, call_id="m", **fields):
    return [{"type": "mcp_call", "id": call_id, "name": "hours", "status": status, **fields}]


def langchain_search(status):
    call = {"type": "server_tool_call", "id": "s", "name": "web_search", "args": {}}
    return [call, {"type": "server_tool_result", "tool_call_id": "s", "status": status}]


@pytest.mark.parametrize(
    ("blocks", "said"),
    [
        (anthropic_search([{"type": "web_search_result", "title": "Hours"}]), None),
        (openai_call("completed", output="9", error=None), None),
        (langchain_search("success"), None),
        (openai_call("failed", error="down") + openai_call("completed", "again"), None),
        (
            anthropic_search({"type": "web_search_tool_result_error", "error_code": "unavailable"}),
            "'web_search' failed: unavailable",
        ),
        (openai_call("failed", error={"message": "down"}), "'hours' failed: down"),
        (langchain_search("error"), "'web_search' failed"),
    ],
)
def test_a_providers_tool_that_failed_is_a_sign(blocks, said):
    verdict = chat(AIMessage([*blocks, {"type": "text", "text": "In the morning."}]))
    assert verdict.cause is None
    assert [said in each.reason for each in verdict.warnings] == [True] * bool(said)


def test_one_members_reply_is_no_retry_of_anothers():
    ask = asker({"content": "I would say that", "finish_reason": "length"}, "Yes, buy it.")

    class Member:
        @agent
        def vote(self, question):
            return ask(question)

    members = [Member(), Member()]
    panel = agent(name="panel")(lambda question: [each.vote(question) for each in members])
    assert Monitor().run(panel, "Shall we buy?").verdict.cause.category == "cut_off"


class TestPictures:
    def test_one_that_a_tool_returns_as_text_is_laid_on_the_tool(self):
        camera = giving("camera", {"png": PNG})
        verdict = chat(calling("camera"), "A door.", tools=[camera])
        assert category(verdict) == "picture_as_text"
        assert verdict.run.steps[disliked(verdict).cause.step].agent == "camera"

    def test_one_that_is_pasted_into_a_prompt_is_laid_on_the_agent(self):
        ask = asker("A door.")
        look = agent(name="look")(lambda png: ask(f"What is this? data:image/png;base64,{png}"))
        cause = disliked(Monitor().run(look, PNG).verdict).cause
        assert (cause.agent, cause.category) == ("look", "picture_as_text")

    def test_one_in_a_block_of_its_own_is_seen_by_the_model(self):
        assert category(chat("A door.", asked=[{"type": "text", "text": "What?"}, IMAGE])) is None
        camera = giving("camera", [IMAGE])
        assert category(chat(calling("camera"), "A door.", tools=[camera])) is None

    def test_other_base64_is_no_picture(self):
        assert category(chat("A key.", asked=f"What is this? {PNG[40:]}")) is None


def counting(tokens, text="At nine."):
    usage = {"input_tokens": tokens, "output_tokens": 3, "total_tokens": tokens + 3}
    return AIMessage(text, usage_metadata=usage)


HANDBOOK = "We open at nine and close at five. " * 700


class TestPromptsReadInPart:
    @pytest.mark.parametrize(
        ("prompt", "tokens", "found"),
        [
            (HANDBOOK, 2048, "prompt_cut"),
            (HANDBOOK, 4096, "prompt_cut"),
            ("\u55b6\u696d\u6642\u9593\u306f\u4e5d\u6642\u3067\u3059" * 2000, 2048, "prompt_cut"),
            (HANDBOOK, 6300, None),
            (HANDBOOK, 12, None),  # A stub's count.
            ("At nine." + " " * 90_000 + "-" * 90_000, 3000, None),
        ],
        ids=range(6),
    )
    def test_the_count_is_held_against_the_words(self, prompt, tokens, found):
        assert category(chat(counting(tokens), system_prompt=prompt)) == found

    def test_a_count_that_leaves_out_the_cache_is_no_cut(self):
        first = calling("hours").model_copy(
            update={"usage_metadata": counting(6300).usage_metadata}
        )
        tools = [giving("hours", "Nine.")]
        assert category(chat(first, counting(600), tools=tools, system_prompt=HANDBOOK)) is None


class TestMasks:
    def mail(self, to, asked="Please write to ann@example.com about it.", strategy=None):
        middleware = [PIIMiddleware("email", strategy=strategy)] if strategy else []
        tools = [giving("mail", "Sent.")]
        return chat(
            calling("mail", to=to), "Sent.", asked=asked, tools=tools, middleware=middleware
        )

    @pytest.mark.parametrize(
        ("strategy", "mask"), [("redact", "[REDACTED_EMAIL]"), ("mask", "ann@****.com")]
    )
    @pytest.mark.parametrize(
        "asked", ["Write to ann@example.com now.", "ann@example.com wants it."]
    )
    def test_a_mask_given_to_a_tool_is_laid_on_the_step_that_made_it(self, strategy, mask, asked):
        verdict = self.mail(mask, asked, strategy)
        assert category(verdict) == "masked_argument"
        assert "PIIMiddleware" in verdict.run.steps[disliked(verdict).cause.step].agent

    def test_a_mask_within_a_note_is_by_design(self):
        assert category(self.mail("desk: answer [REDACTED_EMAIL]", strategy="redact")) is None

    def test_what_the_user_or_a_tool_wrote_is_no_mask(self):
        assert category(self.mail("[ALL_STAFF]", "Write to [ALL_STAFF] now.")) is None
        tools = [giving("cards", "Your card is ****4242."), giving("pay", "Paid.")]
        replies = calling("cards"), calling("pay", to="****4242"), "Paid."
        assert category(chat(*replies, asked="Pay with my card.", tools=tools)) is None

    def test_a_label_that_replaced_nothing_is_no_mask(self):
        label = agent(name="label")(lambda text: f"[URGENT] {text}")
        file = agent(name="file", role="tool")(lambda tag: "Filed.")
        verdict = (
            Monitor().run(lambda text: file(label(text).split()[0]), "The lift is stuck").verdict
        )
        assert category(verdict) is None


class TestReasoningTags:
    @pytest.mark.parametrize(
        "reply",
        ["<think>Nine?</think>At nine.", "<thinking>Nine?", "They ask for hours.\n</think>\nNine."],
    )
    def test_tags_in_the_result_are_a_sign(self, reply):
        assert category(chat(reply)) == "reasoning_in_answer"

    def test_tags_that_are_spoken_of_or_asked_for_are_none(self):
        assert category(chat("Strip all up to `</think>` from it.")) is None
        asked_for = chat("<think>Nine?</think>Nine.", system_prompt="Reason in <think> tags.")
        assert category(asked_for) is None

    @pytest.mark.parametrize("result", [lambda raw, clean: clean, lambda raw, clean: [raw, clean]])
    def test_tags_that_the_application_strips_are_none(self, result):
        ask = asker("<think>Nine?</think>At nine.")

        @agent
        def desk(question):
            raw = ask(question)
            return result(raw, raw.partition("</think>")[2])

        assert category(Monitor().run(desk, "When?").verdict) is None


class TestHandoffNames:
    TOOLS = (giving("transfer_to_sales", "Transferred."), giving("opening_hours", "Nine."))

    def test_one_that_is_written_and_not_called_is_a_sign(self):
        verdict = chat("Just a second: functions.transfer_to_sales", tools=self.TOOLS)
        assert category(verdict) == "handoff_as_text"

    @pytest.mark.parametrize(
        ("asked", "replies"),
        [
            ("Hi", ["I can check opening_hours for you."]),
            ("What does transfer_to_sales do?", ["transfer_to_sales passes you on."]),
            ("Hi", [calling("transfer_to_sales"), "You came by transfer_to_sales. Welcome."]),
        ],
    )
    def test_one_that_is_only_spoken_of_is_none(self, asked, replies):
        assert category(chat(*replies, asked=asked, tools=self.TOOLS)) is None
