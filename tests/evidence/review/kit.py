"""A judge that reports the mistakes it is told to, and ways to read what it was shown."""

import json
import re

from culpable import Monitor, Signal

_LINE = re.compile(r"^(\d+) (.+?): (.*)$", re.MULTILINE)


def lines_in(prompt):
    """The record in a question, as (number, heading, JSON text)."""
    record = prompt[prompt.index("The record:\n") : prompt.rindex("End of the record.")]
    return [(int(number), heading, body) for number, heading, body in _LINE.findall(record)]


def shown(prompt):
    return [(heading, json.loads(body)) for _, heading, body in lines_in(prompt)]


def is_confirming(prompt):
    return "Another reader" in prompt


def mistake(did, against="Which tram line", **fields):
    """`did` also finds its entry, and so do `inherited_from` and each of `repeats`."""
    return {"did": did, "against": against, **fields}


class Reader:
    """`confirms` maps a mistake's `did` to "no", "harmless" or an exception. The rest hold."""

    def __init__(self, *mistakes, confirms=None, max_chars=None):
        self.mistakes, self.confirms, self.max_chars = mistakes, confirms or {}, max_chars
        self.prompts = []

    def grade(self, question):
        return True

    def generate(self, prompt, schema):
        self.prompts.append(prompt)
        found = [each for m in self.mistakes if (each := self._reported(m, prompt))]
        if not is_confirming(prompt):
            return {"checks": "", "mistakes": found}
        asked_about = int(re.search(r"the author of entry (\d+)", prompt)[1])
        found = [each for each in found if each["entry"] == asked_about]
        opinion = self.confirms.get(found[0]["did"]) if found else "no"
        if isinstance(opinion, Exception):
            raise opinion
        upheld = [] if opinion == "no" else [found[0] | {"harm": opinion != "harmless"}]
        return {"checks": "", "mistakes": upheld}

    def _reported(self, planted, prompt):
        def entry_of(words):
            holding = (n for n, _, body in lines_in(prompt) if words and words in body)
            return next(holding, None)

        entry = planted.get("entry", entry_of(planted.get("at", planted["did"])))
        if entry is None:
            return None
        repeats = map(entry_of, planted.get("repeats", ()))
        return {
            "entry": entry,
            "what": planted.get("what", f"wrong: {planted['did']}"),
            "did": planted["did"],
            "against": planted["against"],
            "rule": planted.get("rule", ""),
            "category": planted.get("category", "wrong_fact"),
            "harm": planted.get("harm", True),
            "inherited_from": entry_of(planted.get("inherited_from")),
            "repeats": [each for each in repeats if each is not None],
            "advice": planted.get("advice", ""),
        }


def reviewed(run, judge, failed=False):
    return Monitor(judge=judge).diagnose(run, signals=[Signal(kind="failed")] * failed)


def gaps(verdict):
    return " ".join(gap.reason for gap in verdict.gaps)
