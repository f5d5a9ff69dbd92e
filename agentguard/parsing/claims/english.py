"""Claims in one English sentence, read from the words on each side of a past participle."""

from collections.abc import Iterator

from agentguard.parsing.claims.actions import DONE, LIGHT_DONE, NOUNS, PHRASES
from agentguard.parsing.claims.claim import Found, Voice, words
from agentguard.parsing.claims.topics import EDITS
from agentguard.values.patterns import LazyPattern

_TOKEN = LazyPattern(
    r"may \d+|[a-z]+(?:_[a-z]+)*(?:'[a-z]+)?|[\d$€£¥][\d.,:]*\d|[\d$€£¥,;:?()—–]|(?<= )-(?= )"
)
_REACH = 24  # words on each side of a verb; a bound keeps the work linear

_LIGHT = words(LIGHT_DONE + " complete successful opened")
TRIGGERS = frozenset(DONE) | _LIGHT | {first for first, _ in PHRASES}

_BREAKS = words(", ; : ( ) — – - but so however")
_JOINS = words("and , then")
_ADVERBS = words(
    "now just also already successfully all both then therefore since indeed finally fully"
    " officially permanently automatically immediately actually temporarily securely safely"
    " properly correctly completely first subsequently accordingly"
)
_HAVE = words("has have it's that's they've you've everything's")
_WAS = words("was were")
_IS = words("is are you're it's that's they're everything's")
_AUXILIARIES = words("has have was were is are")
_SPEAKERS: dict[str, Voice] = {"i": "own", "i've": "own", "we": "result", "we've": "result"}
_OPENERS = _BREAKS | _ADVERBS | words("and that yes ok okay done sure requested")

_CONDITIONS = words("if once unless whether suppose assuming imagine")
_DOUBTS = words(
    "when whenever after before until while case ensure verify check why how what where who"
    " no not never none nothing neither nor cannot unable without will would should could may"
    " might must maybe perhaps probably possibly likely any"
)
_HEARSAY = words(
    "says said say states stated mentions mentioned shows showed show indicates indicated"
    " indicate according appears seems looks see wrote writes reports reported claims told"
    " found noticed understand sorry believe think means"
)
_PAST = words(
    "yesterday ago earlier previously originally last recently initially january february march"
    " april june july august september october november december"
)
_REASONS = words("since because although though given")
_RELATIVES = words("that which who")
_DETERMINERS = words("the a an your their his her my it them this these all both")
_AFTER_OBJECT = words("and to with that which about for from based of in on at under regarding")
_TEXTS = words(
    "draft summary list table outline plan itinerary example examples snippet code function"
    " paragraph sentence wording text version answer response translation essay poem story"
    " explanation overview breakdown comparison ranking tone typo typos template query script"
    " calculation estimate analysis search recommendation recommendations suggestions steps"
)
_WHOLE_TEXTS = words("function code snippet draft answer paragraph essay")
_PLACES = words("file files folder drive calendar channel account database repository cart your")
_MONEY = words("money funds payment payments amount dollars euros usd eur gbp")
_PEOPLE = words("human agent agents representative specialist team support supervisor you")
# Said of people and things far more often than of an agent's work, unless it names itself.
_ONLY_OWN = words(
    "closed blocked locked declined rejected accepted committed stopped sold increased decreased"
    " marked stored triggered launched cleared killed attached frozen"
)
_STATES = words("cancelled canceled booked confirmed complete completed deleted refunded")


def claims(sentence: str) -> Iterator[Found]:
    """``sentence`` is in lower case, with its quotations blanked out."""
    tokens = _TOKEN.findall(sentence)
    previous: Voice | None = None
    for at, verb in enumerate(tokens):
        if verb not in TRIGGERS:
            continue
        before, after = tokens[max(0, at - _REACH) : at], tokens[at + 1 : at + _REACH]
        voice = _voice(verb, before, after, previous)
        if voice is None:
            continue
        subject, rest = _last_clause(before), _first_clause(after)
        if _is_hedged(before, subject, rest, voice) or after[len(rest) : len(rest) + 1] == ["?"]:
            continue
        previous = voice
        is_active = voice == "own" or (bool(rest) and rest[0] in _DETERMINERS)
        is_active = is_active or "we" in subject or "we've" in subject
        if is_active and verb == "confirmed":
            continue  # "I confirmed your booking" may be a look-up
        thing = _own_words(rest) if is_active else _subject(before)
        action = _action(verb, thing, rest)
        if action and not _is_in_answer(action, thing, subject + rest):
            about = rest if is_active else thing + rest
            yield Found(action, voice, " ".join(about), " ".join(_own_words(thing)))


def is_asserted(before: str, after: str) -> bool:
    """Whether the phrase between these two parts of a sentence is stated as a fact."""
    left, right = _TOKEN.findall(before), _TOKEN.findall(after)
    rest = _first_clause(right)
    is_question = right[len(rest) : len(rest) + 1] == ["?"]
    return not is_question and not _is_hedged(left, _last_clause(left), rest, "own")


def _voice(verb: str, before: list[str], after: list[str], previous: Voice | None) -> Voice | None:
    lead = _without_adverbs(before)
    if lead[-2:] == ["ahead", "and"]:
        lead = _without_adverbs(lead[:-3])
    last = lead[-1] if lead else ""
    is_stressed = "successfully" in before[-2:] or "successfully" in after[:1]
    if last == "have" and (rest := _without_adverbs(lead[:-1])) and rest[-1] in _SPEAKERS:
        lead, last = rest, rest[-1]
    if last in _SPEAKERS:
        # "The file I created" takes the action for granted, and "have I" asks.
        return _SPEAKERS[last] if len(lead) == 1 or lead[-2] in _OPENERS else None
    if last == "been" or last in _WAS or last in _IS:
        return _passive_voice(verb, lead, before, after, is_stressed)
    if last in _JOINS and (joined := _joined_voice(lead, after, previous)):
        return joined
    return _headline_voice(verb, lead, after, is_stressed)


def _passive_voice(
    verb: str, lead: list[str], before: list[str], after: list[str], is_stressed: bool
) -> Voice | None:
    if lead[-1] == "been":
        lead = _without_adverbs(lead[:-1])
        if not lead or not (lead[-1] in _HAVE or lead[-1].endswith("'s")):
            return None
    if len(lead) > 2 and lead[-2] in _RELATIVES and lead[-3] != ",":
        return None  # "the file that was deleted"
    if len(lead) > 2 and lead[-2] in ("it", "they") and lead[-3] not in _OPENERS:
        return None  # "the city it was sent to"
    rest = _first_clause(after)
    if "by" in rest[:1] or "already" in before[-3:]:
        return None
    if is_stressed:
        return "result"
    if lead[-1] in _IS and "been" not in before[-3:]:
        # "Orders are cancelled after a week" is a rule.
        is_particular = lead[-1] != "are" or not _DETERMINERS.isdisjoint(_last_clause(lead))
        return "state" if "now" in before[-2:] or (verb in _STATES and is_particular) else None
    if lead[-1] in _WAS:
        is_history = "by" in rest or "on" in rest or not _PAST.isdisjoint(before + rest)
        is_history = is_history or any(word.startswith("may ") for word in rest)
        return None if is_history or verb in _ONLY_OWN else "state"
    return "result"


def _joined_voice(lead: list[str], after: list[str], previous: Voice | None) -> Voice | None:
    """The second verb of "I read it and sent a reply" or "it was cancelled and refunded"."""
    has_object = bool(after) and after[0] not in ("by", "on", "at", "in", "for", "to", "with")
    for at, word in enumerate(lead[:-1]):
        if word in ("i", "i've") and (has_object or previous):
            first = next((w for w in lead[at + 1 :] if w not in _ADVERBS and w != "have"), "")
            is_past = word == "i've" or first.endswith("ed") or first in TRIGGERS or first == "read"
            is_past = is_past or (lead[at + 1] == "have" and first in ("found", "written"))
            is_other = not (_WAS | _IS | _RELATIVES | {"been"}).isdisjoint(lead[at:][-6:])
            is_adjective = lead[-1] == "," and not (after and after[0] in _DETERMINERS)
            if is_past and not is_other and not is_adjective:
                return "own"
    return previous if lead[-1] == "and" and lead[-2:-1] and lead[-2] in TRIGGERS else None


def _headline_voice(
    verb: str, lead: list[str], after: list[str], is_stressed: bool
) -> Voice | None:
    """A sentence with words left out: "Email sent.", "Done, deleted the file."."""
    clause = _last_clause(lead)
    if is_stressed and len(clause) <= 3 and not {"be", "being", "you"}.intersection(clause):
        return "result"
    if ":" in lead and lead[0] != "done":
        return None  # a field of a record, as in "Status: cancelled"
    if not clause and len(lead) <= 3 and verb in DONE and after and after[0] in _DETERMINERS:
        return "result"
    is_short = len(clause) == 1 and len(lead) <= 4 and after[:1] in ([], ["to"], [":"])
    is_short = is_short and verb != "applied"
    return "result" if is_short and clause[0] in NOUNS and verb not in _ONLY_OWN else None


def _is_hedged(before: list[str], subject: list[str], rest: list[str], voice: Voice) -> bool:
    if not _CONDITIONS.isdisjoint(before) or rest[:1] in (["no"], ["nothing"], ["none"]):
        return True
    for speaker in ("i", "i've"):
        if speaker in subject[1:] and subject[subject.index(speaker, 1) - 1] == "and":
            subject = subject[subject.index(speaker, 1) :]
    if not _DOUBTS.isdisjoint(subject) or any(word.endswith(("n't", "'ll")) for word in subject):
        return True
    if "make" in subject and "sure" in subject:
        return True
    if "please" in subject and "note" not in subject:
        return True
    if voice != "own" and not _REASONS.isdisjoint(subject[:2]):
        return True
    return voice != "own" and not (_HEARSAY.isdisjoint(before) and _CONDITIONS.isdisjoint(rest))


def _action(verb: str, thing: list[str], rest: list[str]) -> str | None:
    for word in rest[:3]:
        if (verb, word) in PHRASES:
            return PHRASES[verb, word]
    named = [NOUNS[word] for word in thing if word in NOUNS]
    if verb in _LIGHT:
        if verb == "completed" and "todo" in rest:
            return "submit"
        if verb == "opened":
            return "create" if "create" in named else None
        return next((kind for kind in named if kind != "order"), named[0] if named else None)
    action = DONE.get(verb)
    if verb == "sent" and "send" not in named:
        if "refund" in named:
            return "refund"
        if any(word in _MONEY or word[0] in "$€£¥" for word in thing):
            return "pay"
    if verb == "transferred" and not any(w in _MONEY or w[0] in "$€£¥" for w in thing + rest):
        return "hand_over" if not _PEOPLE.isdisjoint(thing + rest) else "move"
    if verb == "ordered" and "by" in rest:
        return None  # sorted
    return action


def _is_in_answer(action: str, thing: list[str], clause: list[str]) -> bool:
    if action not in EDITS and action not in ("order", "post"):
        return False
    if "below" in clause or "above" in clause or "here" in clause:
        return True
    is_text = not (_TEXTS.isdisjoint(thing) and _WHOLE_TEXTS.isdisjoint(clause[-1:]))
    return action != "share" and is_text and _PLACES.isdisjoint(clause)


def _without_adverbs(tokens: list[str]) -> list[str]:
    end = len(tokens)
    while end and tokens[end - 1] in _ADVERBS:
        end -= 1
    return tokens[:end]


def _last_clause(tokens: list[str]) -> list[str]:
    for at in range(len(tokens) - 1, -1, -1):
        if tokens[at] in _BREAKS:
            return tokens[at + 1 :]
    return tokens


def _first_clause(tokens: list[str]) -> list[str]:
    for at, word in enumerate(tokens):
        if word in _BREAKS or word == "?":
            return tokens[:at]
    return tokens


def _subject(before: list[str]) -> list[str]:
    """The words up to "has been" or "was", reaching back over an aside between commas."""
    clause = _last_clause(before)
    for at, word in enumerate(clause):
        if word in _AUXILIARIES:
            return clause[:at] or before
    return clause


def _own_words(rest: list[str]) -> list[str]:
    """A verb's object, without what follows it."""
    for at, word in enumerate(rest):
        if at and word in _AFTER_OBJECT:
            return rest[:at]
    return rest
