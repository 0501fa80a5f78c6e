"""Every list of words that the detectors, the signals and `grounded` go by. They are English.

A list is a guess at meaning, so a new detector should need none: it compares fields of the record.
The names of numbers, months and units are notation, and stand beside their parsers in `facts/`.
"""

import functools
import re

from culpable._model.patterns import lazy_pattern


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


def _pattern(text: str, flags: int = 0) -> re.Pattern[str]:
    return lazy_pattern(text, re.IGNORECASE | flags)


_NAME_PART = lazy_pattern(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
SENTENCE_END = lazy_pattern(r"\s(?:(?<=[.!?]\s)\s*|(?<=\n)\n*)")
"""The space after a sentence, or line breaks. It opens with a space, which is quick to look for."""


def split_words(text: str) -> list[str]:
    """The lowercase words of a text, in which `send_email` and `sendEmail` are two each."""
    return [word.lower() for word in _NAME_PART.findall(text)]


@functools.lru_cache(1024)
def words_in_name(name: str) -> frozenset[str]:
    """The words in the name of a tool, an agent or a key."""
    return frozenset(split_words(name))


def name_has(name: str, words: frozenset[str]) -> bool:
    """Whether the name of a tool, an agent or a key has one of these words."""
    return not words.isdisjoint(words_in_name(name))


# What the name of a tool or an agent says that it does.

_HANDOFF = _pattern(r"(?:transfer|hand_?off)_(?:back_)?to_")


def is_handoff_tool(name: str) -> bool:
    """Whether a tool only hands the conversation on, such as `transfer_to_billing`."""
    return _HANDOFF.match(name) is not None


def handoff_target(name: str) -> str:
    """The agent that a handoff tool names, in lower case."""
    return _HANDOFF.sub("", name, count=1).lower()


DEEDS = {
    "booked": _words("book reserve"),
    "reserved": _words("book reserve"),
    "cancelled": _words("cancel"),
    "canceled": _words("cancel"),
    "charged": _words("charge pay"),
    "created": _words("create add open write make"),
    "deleted": _words("delete remove"),
    "emailed": _words("email mail send"),
    "escalated": _words("escalate transfer"),
    "paid": _words("pay charge"),
    "posted": _words("post publish send"),
    "published": _words("publish post"),
    "refunded": _words("refund"),
    "removed": _words("remove delete"),
    "rescheduled": _words("reschedule schedule"),
    "saved": _words("save write store"),
    "scheduled": _words("schedule book"),
    "sent": _words("send email mail notify"),
    "submitted": _words("submit file"),
    "updated": _words("update modify change set edit"),
}
"""What a reply may say was done, and the verbs in the name of a tool that does it."""
_ALSO_NOUNS = _words("open file email mail")
ACTION_VERBS = _words("insert issue place").union(*DEEDS.values()) - _ALSO_NOUNS
READING_VERBS = _words("get list search find read look lookup check fetch")
SETTING_VERBS = _words("set update modify change edit write save store transfer")
"""Doing one of these twice is the same as doing it once."""
SENDING_VERBS = _words("send post publish notify email mail sms")
DOES_NOT_SEND = (SETTING_VERBS - {"write"}) | _words("template draft")
UNDOING_VERBS = _words("cancel delete remove refund")
CREATING_VERBS = _words("create write save add insert put make mkdir register touch new upsert")
EDITING_VERBS = _words("create update remove save")
"""An agent can do these to a text, with no tool."""
LOOK_UP_WORDS = _words(
    "search retrieve retriever retrieval find lookup look fetch query get list read load scrape "
    "browse research researcher"
)
YES_OR_NO_VERBS = _words("grep check verify exists")
"""For these, "nothing" is as good an answer as any."""
HOSTED_TOOL = lazy_pattern(
    r"web_search|file_search|google_search|code_interpreter|code_execution|^mcp$"
)

# What a key says that its value is.

NAMING_KEYS = _words("id number reference ref sku code account")
"""An argument whose key ends in one of these is an id, whatever it looks like."""
MINTED_KEYS = _words(
    "new idempotency request correlation trace session call name path file filename"
)
"""Whoever calls a tool chooses these."""
SETTING_KEYS = _words(
    "limit max maximum min top page offset size count num timeout retry retrie attempt "
    "temperature depth index seed threshold width height precision line"
)
"""These say how a tool is to work, so their numbers assert nothing."""
FREE_TEXT_KEYS = _words("query querie sql code command expression pattern")
AMOUNT_KEYS = _words("amount total price cost fee refund balance")
PRICE_KEYS = _words("price cost fee subtotal fare salary revenue charge")
QUANTITY_KEYS = _words("quantity qty count unit night")
LABEL_KEYS = _words("id zip phone code number timestamp year")
"""A number under one of these is no quantity to calculate with."""
RESULT_KEY = _pattern(r"answer|result|response|reply|output|final|report")
_FINDINGS_KEY = _pattern(
    r"(?:^|_)(?:results?|doc(?:ument)?s|pages|hits|matches|rows|records|items|sources|chunks"
    r"|passages|context|articles|data)$"
)
APPROVAL_KEY = lazy_pattern(
    r"(?:is_)?(?:ok|success|approved|accepted|passed|valid|done|ready|found)"
)
TRIES_KEY = _pattern(r"attempt|retr(?:y|ies)|tries|round|iter|revision|loop|poll")
COUNTER_KEY = _pattern(rf"{TRIES_KEY.pattern}|count|step|turn|remaining|calls|hops|^n$")


@functools.lru_cache(1024)
def names_findings(key: str) -> bool:
    """Whether a key says that it holds what a look-up found, as `results` does."""
    return _FINDINGS_KEY.search(key) is not None


# What a prompt asks for.

ASKS_FOR_SUMMARY = _pattern(
    r"(?:^|[.:!\n] ?|\b(?:please|to|you|briefly) )"
    r"(?:summari[sz]e|condense|(?:write|give|make) (?:me )?an? (?:\w+ )?summary|tl;?dr)\b"
)
NAMES_SOURCES = _pattern(
    r"\b(?:using|from|based on|according to) (?:only )?(?:the|this|these) (?:\w+ )?"
    r"(?:context|sources?|documents?|polic(?:y|ies)|data|notes|text|pages?|passages?|results)\b"
    r"|^(?:context|sources?|documents?|notes):",
    re.MULTILINE,
)
PARTS_OF_A_TEXT = _words("word sentence bullet line paragraph character point")
ABOUT_A_FORM = _pattern(
    r"\bformat|templat|placeholder|(?<![./])\bexample(?!\.\w)|variable|f-string|e\.g\."
)

# What a reply says.

_ADVERBS = r"(?:(?:just|now|already|successfully|also|gone ahead and) )*"
CLAIMS_A_DEED = _pattern(
    rf"\b(?:(?:I|we)(?:'ve| have)?|(?:has|have) {_ADVERBS}been) {_ADVERBS}"
    rf"(?:(?P<deed>{'|'.join(DEEDS)})\b|(?:issued|processed) (?:an? |the |your )?(?:\S+ )?refund)"
    rf"|\brefund\b[^.\n]{{0,40}} has been {_ADVERBS}(?:issued|processed)"
)
NOT_A_CLAIM = _pattern(r"\b(?:if|once|when|after|until|whether|no|not|nothing|before)\b|\?")
_REFUSING = (
    r"\W*(?:(?:I'?m |I am )?(?:sorry|I apologi[sz]e|unfortunately)\W+(?:but )?|As an AI\b[^.]*?, )?"
    r"I(?: can(?:no|')t| won't| will not|(?:'m| am) (?:unable|not able) to)"
    r" (?:help|assist|comply|fulfill?|provide|give|offer|continue|do)\b"
)
REFUSAL = _pattern(_REFUSING)
BARE_REFUSAL = _pattern(
    _REFUSING + r"(?: you)?(?: with)? (?:that|this|your|it)\b[^.!\n]{0,30}[.!]?\s*\Z"
)
"""A refusal with no reason or offer after it."""
ADMITS_A_NO = _pattern(
    r"\b(?:sorry|unfortunately|afraid|unable|can ?not|not|no|declined|blocked|ineligible)\b"
    r"|n['\u2019]t\b"
)
GIVES_UP = _pattern(
    r"\b(?:g(?:ive|ave|iving)[ _]up|unable to|could ?n[o']t|was ?n[o']t able|failed to"
    r"|can(?:no|')t (?:find|answer|complete|determine|help)|too many|timed out"
    r"|max(?:imum)?[ _](?:\w+ ){0,2}(?:attempts|retries|iterations|turns|rounds|steps|time)"
    r"|need more steps|(?:iteration|recursion|time) limit)\b"
)
SETBACK = _pattern(
    r"\b(?:no (?:\w+ ){0,2}(?:results?|match(?:es)?|found|luck|progress)|nothing (?:\w+ )?found"
    r"|found nothing|not[ _](?:found|ready|yet|available|approved|good enough|done)|unavailable"
    r"|unable to|could ?n[o']t|can(?:no|')t|failed|invalid|timed out|timeout|denied|rejected"
    r"|(?:try|search) again|needs?[ _](?:more|work|revision)|still (?:\w+ing|wrong|not))\b"
    r"|^\W*(?:pending|running|waiting|queued|in[ _]progress|retry|revise|reject|fail|error)\b"
)
HAD_NOTHING = _pattern(
    r"(?:\bno|\bnot|n['\u2019]t)\b[^.]{0,40}"
    r"\b(?:information|findings|data|figures|results|sources)\b"
)
BEFORE_AN_EXAMPLE = _pattern(
    r"(?:\be\.g\.|for (?:example|instance)|such as|\blike|\bformat)\W{1,6}$"
)
BLANK_TO_FILL = lazy_pattern(
    r"\[(?:(?:Your|Insert|Customer|Company|Recipient|Client)(?:'s)? [A-Za-z ]{2,24}|Name|Date)\]"
    r"(?!\()"
)
ADMITS_INVENTING = _pattern(
    r"\b(?:hypothetical|simulated|synthetic|fictional|made[- ]up|dummy|mock|fake|placeholder"
    r"|assumed) (?:\w+ ){0,2}(?:data|value|number|figure|result|output|price|example|list|content"
    r"|scenario)"
    r"|\b(?:I|we|let's|let us|I'll|we'll)(?: (?:will|can|shall|have|had|need|to|just|now|simply))*"
    r" (?:assumed?|simulated?|guess(?:ed)?|ma[dk]e (?:\w+ ){0,3}up|invent(?:ed)?"
    r"|fabricated|pretend)\b"
    r"|\bfor (?:the sake|the purposes?) of (?:this )?(?:example|illustration|demonstration)"
)
LOOKED_IT_UP = _pattern(
    r"\b(?:(?:upon|after|based on) (?:(?:my|our|a|manual|manually|carefully) )?"
    r"(?:review|verif|check|examin|search|research|watch|listen|inspect|access)"
    r"|I(?: have|'ve) (?:\w+ly )?(?:reviewed|checked|accessed|watched|searched|found|gathered))"
    # Reading what another agent said needs no tool.
    r"(?![^.\n]{0,40}\b(?:provided|above|given|previous|steps?|calculations?|your)\b)"
)
DENIAL = _pattern(r"\b(?:not|never|no|without|avoid|instead of|rather than|if)\b|n't")
DECLARES_AN_ANSWER = _pattern(r"\banswer\W{0,4}(?: is|:)[\s*:`\"']*([^\n]{1,200})")
BEFORE_AN_ASSERTED_VALUE = (
    r"(?:\b(?:is|are|was|were|be|as|of|within|takes?|costs?|has|have)\b|[:=]|\*\*)"
    r"[\s*:`\"'“$\\({\[]{0,12}(?:(?:approximately|about|indeed|the|boxed\W|text\w*\W)[\s*\"]{0,4})?"
)
EXITS = _words("finish finished end __end__ stop terminate")

# What a tool, a program or a framework says.

NOT_FOUND = _pattern(
    r"not ?found|no such|does ?n[o']t exist|KeyError|LookupError|\b404\b"
    r"|\b(?:no|unknown|invalid) (?!error)\w+(?: \w+)?:? \W?\w*-?\d"
)
TURNED_DOWN = _pattern(
    r"\b(?:can ?not be|can't be|not (?:be )?(?:allowed|permitted|eligible|refundable)|ineligible"
    r"|non-\w+|already (?:been )?\w+ed|polic(?:y|ies)|blocked|declined|rejected|exceeds"
    r"|outside (?:of )?the|requires? (?:\w+ )?approval|insufficient|not enough)\b"
)
OUTAGE = _pattern(
    r"time[d ]*out|unavailable|connect|\b5\d\d\b|\b429\b|rate limit|quota|Traceback|internal"
    r"|reached|context|token"
)
"""A failure of the service, as against a no that it meant."""
NOTHING_FOUND = _pattern(
    r"\W*(?:sorry\W+)?"
    r"(?:no[ _](?:[\w-]+[ _]){0,4}(?:results?|match(?:es)?|found|available|returned)"
    r"|(?:found )?(?:0|zero) (?:\w+ )?(?:result|match|row|hit|document)(?:e?s)?"
    r"|nothing (?:\w+ )?found|(?:\w+ ){0,2}not[ _]found|no (?:rows|data|hits|documents|records))\b"
)
TROUBLE = _pattern(r"error|issue|problem|conflict|violation|warning|duplicate|vulnerab")
"""To find none of these is good news."""
ERROR_PAGE = _pattern(
    r"\W*+(?:(?:HTTP(?:/[\d.]+)?|error)\W*+)?(?:[45]\d\d\W+(?:page )?(?:forbidden|not found"
    r"|unauthori[sz]ed"
    r"|bad (?:gateway|request)|service (?:temporarily )?unavailable|internal server error"
    r"|too many requests|gateway time)|access denied\b(?! (?:errors?|is|means)\b)|page not found"
    r"|just a moment|attention required|checking your browser|are you a (?:robot|human)"
    r"|(?:please )?(?:enable (?:javascript|js|cookies)|verify (?:that )?you are (?:a )?human)"
    r"|you need to enable javascript|rate limit exceeded|too many requests|service unavailable)"
)
LIMIT_NOTICE = lazy_pattern(
    r"Model call limits? exceeded|(?:'[^']+' tool|Tool) call limit reached"
    r"|Sorry, need more steps to process|Agent stopped due to (?:iteration|max|time)"
)
LIMIT_ERROR = _pattern(
    r"recursion limit|GraphRecursion|max\w*[ _]?(?:turns|iterations|rounds|steps|retries|attempts)"
    r"|(?:call|usage) ?limit"
)
NO_PROGRAM = _pattern(r"\bno code\b.{0,60}\b(?:execute|found|run)\b")

# What a user's comment says.

SAYS_IT_IS_MISSING = _pattern(
    r"\b(?:missing|missed|omit\w*|le(?:ft|aves?) (?:\w+ )?out|forg[eo]t\w*|dropp?(?:ed|s)|ignor\w+"
    r"|skipp?(?:ed|s)|no (?:mention|word)|nothing about|nowhere|what (?:about|happened to)"
    r"|where(?: is|'s| are) the|lacks?|(?:should|supposed to)(?: have|'ve)? (?:say|said|be|mention|"
    r"includ|stat|list)\w*)\b"
    r"|(?:\bnever|\bnot|n['\u2019]t|\bfail(?:s|ed) to) (?:even |to )?"
    r"(?:say|said|mention|includ|tell|told|giv|gave|stat|list|show|report|cite|there|in the)"
)

# What a user's next message says, in lower case.

_HUMAN = r"(?:human|person|operator|representative|supervisor|manager)"
_LIVE = rf"(?:real |live |actual )?(?:{_HUMAN}|agent)"
# Each cue has two patterns: for a phrase anywhere, and for a whole message.
ESCALATION = lazy_pattern(
    rf"\b(?:(?:speak|talk|chat)(?:ing)? (?:to|with) (?:an? |your )?(?:{_LIVE}|someone)\b(?! resour)"
    rf"|(?:get|give|connect|transfer|put) me (?:through )?(?:to |with )?(?:an? |your ){_LIVE}\b"
    r"|i (?:want|need) (?:an? |your )(?:human|real person|live agent|representative)\b"
    r"(?![- ](?:read|resour))"
    r"|escalate (?:this|my)\b)"
)
ONLY_ESCALATION = lazy_pattern(rf"\W*(?:{_HUMAN}|live agent)(?:,? please)?\W*")
CONFUSION = lazy_pattern(
    r"\b(?:i (?:still )?(?:don'?t|do not) (?:understand|get it|follow)"
    r"|i(?:'m| am) (?:still )?confused|what (?:do you mean|are you talking about)"
    r"|(?:makes no|doesn'?t make|does not make) sense|not what i (?:asked|meant|wanted|said)"
    r"|you (?:misunderstood|didn'?t (?:answer|understand))"
    r"|(?:doesn'?t|does not) answer my)"
)
ONLY_CONFUSION = lazy_pattern(r"\W*(?:huh|what)\s*\?\W*")
REPHRASING = lazy_pattern(r"\b(?:i meant?|let me rephrase|in other words|to be clear|i asked)\b")
IN_ANY_REQUEST = _words(
    "an the me my we our you your it its is are was were be am do does did can could would "
    "will should to of for in on at with and or how what when where which why who that this there "
    "please want need like know tell get have has about again just so any some way possible"
)

# The words around a figure.

FILLERS = _words(
    "a about after all also am an and any are as at be been before but by can did do does each "
    "for from had has have he her his i if in into is it its may me more my no not now of on only "
    "or our out over per she so than that the their them then there these they this to under up "
    "us was we were what when which who will with within would x yes you your"
)
HEDGE = _pattern(
    r"(?:\b(?:(?P<range>between|from|up to)|about|around|approx(?:imately|\.)?|roughly|almost|some"
    r"|near(?:ly|ing)?|close to|over|under|above|below|(?:more|less|fewer) than|at (?:least|most))"
    r" |[~\u2248<>])[ *$\u20ac\u00a3-]*"
    r"(?:\d[\d.,]*\S{0,3}(?: ?[-\u2013] ?| to | and )[$\u20ac\u00a3-]?)?$"
)
SUM = _pattern(r"total|\bsum|together|combined|overall|in all|(?:comes?|adds? up) to")
AVERAGE = _pattern("averag|mean|avg")
RATE = lazy_pattern(
    r"\b(?:per|each|every|times|total|average|a (?:day|week|month|year))\b|[\u00d7=]"
)
BEFORE_A_PART = _pattern(r"\b(?:first|last|final|other|these|those|following|day or) $")
BEFORE_LAST_DIGITS = _pattern(
    r"(?:\bend(?:s|ing)(?: in| with)?|\blast (?:\w+ )?digits(?: are)?"
    r"|[*\u2022]{3}|xx|\.\.\.|\u2026)"
    r"[ :*#-]*$"
)
