from html.parser import HTMLParser

from culpable import Monitor, agent

HOSTILE = "<script>alert(1)</script><img src=x onerror=alert(2)>"


class Parsed(HTMLParser):
    def __init__(self, verdict):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(verdict._repr_html_())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def test_a_verdict_shows_its_cause_its_steps_and_the_field_as_text():
    producer = agent(name=HOSTILE)(lambda text: {"count": HOSTILE})
    consumer = agent(name="total", accepts={"properties": {"count": {"type": "integer"}}})(len)
    with Monitor().start(HOSTILE) as result:
        consumer(producer("hi"))
    page = Parsed(result.verdict)
    assert page.tags <= {"div", "span", "b", "code", "table", "tr", "td"}
    assert f"0 {HOSTILE} cause 1 total" in page.text
    assert f"count: '{HOSTILE}' expected" in page.text


def test_a_long_run_stays_short_and_keeps_its_cause():
    step = agent(name="step", checks=[lambda step: step.input != 500])(lambda number: number)
    page = Parsed(Monitor().run(lambda: [step(number) for number in range(1000)]).verdict)
    assert "... 500 step cause ..." in page.text
    assert len(page.text) < 1000


def test_a_run_with_no_steps_says_what_to_add():
    assert "add a judge, a check" in Parsed(Monitor().run(lambda: 1).verdict).text
