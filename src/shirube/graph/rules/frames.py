"""The ways in which people say each relation, as tables of a pattern and the reader of its object.

A pattern ends where the object begins. The first row that finds something wins.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

from shirube.graph.rules import objects as read
from shirube.graph.rules.objects import Reader, anything, first_of, fixed
from shirube.graph.rules.sentences import Sentence
from shirube.graph.values import Finding


class Frame(NamedTuple):
    """`ends` marks a way of saying that something is over, and `replaces` one of changing it."""

    pattern: re.Pattern[str]
    reader: Reader
    ends: bool = False
    replaces: bool = False


def _frame(reader: Reader, *patterns: str, ends: bool = False, replaces: bool = False) -> Frame:
    # "~" stands for up to four words of the same clause.
    gap = r"(?:(?!(?:and|but|i|who|that|because|to|when|not) )[\w'/-]+ ){0,4}?"
    pattern = "|".join(patterns).replace("~", gap)
    return Frame(re.compile(f"(?:{pattern}) "), reader, ends, replaces)


def first_fit(
    table: Iterable[Frame], sentence: Sentence, text: str, offset: int
) -> tuple[Frame | None, list[tuple[Finding, int]]]:
    """The first frame that matches `text`, which starts at word `offset`, and what it reads."""
    for frame in table:
        match = frame.pattern.match(text)
        if match and (found := list(frame.reader(sentence, offset + match[0].count(" ")))):
            return frame, found
    return None, []


_FAN = (
    r"(?:(?:a|an|such a|the|much of a|that"
    r"|big|huge|biggest|massive|major|avid|lifelong|real|total) )*+"
)
_STUDENT = r"(?:student|freshman|sophomore|junior|senior|undergrad|undergraduate|candidate|major)"
_WHEN = r"(?:(?:here|there|out|up|down|over|back|now|right|just|currently|alone|mostly) )*"
_USES = anything("USES")
_KNOWN = first_of(read.named_project, read.technology, read.diet, read.company, read.school)

# What follows "I" or "we", in the plain form that verbs.py gives it.
AFTER_SUBJECT = (
    _frame(read.likes, r"can (?:not|never) get enough of"),
    _frame(read.likes, r"can not (?:live|go) without"),
    _frame(read.dislikes, r"can not (?:stand|bear|abide|stomach|tolerate)"),
    _frame(read.dislikes, r"prefer not"),
    _frame(read.prefers, r"prefer|favou?r|would prefer|would rather(?: have| use)?"),
    _frame(read.likes, r"love|like|enjoy|adore|fancy|dig|care for|root for|fell in love with"),
    _frame(
        read.likes,
        r"am (?:big |heavily )?into",
        r"(?:got|gotten|have|am getting) (?:\w+ly )?into(?! an? | trouble )",
        r"am (?:all|crazy|mad|passionate|nuts) about",
    ),
    _frame(
        read.likes, r"am (?:obsessed with|addicted to|hooked on|fond of|keen on|partial to|big on)"
    ),
    _frame(read.likes, r"am (?:in love with|fascinated (?:by|with)|a sucker for)"),
    _frame(read.likes, rf"(?:am )?{_FAN}(?:fan|lover) of"),
    _frame(read.likes, r"have a (?:passion|soft spot|weakness|thing|love) (?:for|of)"),
    _frame(read.likes, r"spend ~(?:free|spare) time|collect|listen to"),
    _frame(read.taste, r"drink|am drinking"),
    _frame(read.dislikes, r"hate|dislike|despise|detest|loathe|abhor"),
    _frame(
        read.dislikes, r"am (?:sick|tired|sick and tired|terrified|scared|afraid) of|am fed up with"
    ),
    _frame(anything("ALLERGIC_TO"), r"am allergic to|have an allergy to"),
    _frame(read.project, r"(?:work|hack|am hacking|hacking|collaborate) (?:\w+ly |hard |now )?on"),
    _frame(
        read.project, r"(?:am )?building|develop|maintain|contribute to|am (?:designing|creating)"
    ),
    _frame(
        read.project,
        r"spent ~(?:building|developing|working on)|head up",
        r"(?:am )?(?:chipping|plugging|working) away (?:at|on)",
    ),
    _frame(read.project, r"am (?:in charge of|responsible for|assigned to)"),
    _frame(read.project, r"am (?:the|a) (?:\w+ )?(?:maintainer|lead|creator) (?:of|on|for)"),
    _frame(
        read.project,
        r"am (?:writing|making)(?= (?:a|an|my) ~(?:book|novel|thesis|app|game|paper) )",
    ),
    _frame(
        read.named_project,
        r"lead|manage|run|joined|am (?:on|part of)|(?:got|was) (?:put on|moved to)",
    ),
    _frame(
        read.employer, r"(?:work|intern|teach|am employed) (?!out |on )~(?:at|for)|am employed by"
    ),
    _frame(
        first_of(read.workplace, read.technology),
        r"(?:work|intern|teach|am employed) (?!out )~(?:in|with)",
    ),
    _frame(read.any_job, r"work ~as"),
    _frame(
        read.employer,
        r"(?:have|got|landed|started|took) ~(?:job|position|internship|role) (?:at|with)",
    ),
    _frame(read.employer, r"(?:got |was |am )hired (?:at|by)|started at"),
    _frame(read.named_employer, r"joined|am with|serve in"),
    _frame(read.workplace, r"am in(?= the (?:army|navy|military|marines|air force) )"),
    _frame(
        read.any_school,
        rf"am ~{_STUDENT} ~at|(?:am )?enrolled at|am in my \w+ (?:year|semester) at",
    ),
    _frame(read.any_school, r"(?:study|major) ~at|(?:take|am taking) ~(?:classes|courses) at"),
    _frame(
        read.any_school,
        r"(?:do|(?:am )?(?:doing|getting|pursuing)) ~(?:phd|master'?s|mba|degree) ~(?:at|from)",
    ),
    _frame(read.any_school, r"go to (?:school|college|uni|university) at"),
    _frame(read.school, r"attend|go to|am at|am in|(?:am )?enrolled in|transferred to"),
    _frame(
        read.place,
        rf"(?:live|reside|(?:am )?(?:based|located|settled)) {_WHEN}(?:in|near|outside(?: of)?)",
    ),
    _frame(read.place, r"(?:live|reside) ~in|live on|am a resident of|(?:am )?based out of"),
    _frame(read.home, r"call(?= ~home )"),
    _frame(
        first_of(_KNOWN, read.place),
        r"(?:moved|relocated|emigrated|immigrated) (?:\w+ )??(?:to|onto)",
        replaces=True,
    ),
    _frame(
        first_of(_KNOWN, read.taste, _USES),
        r"(?:switched|migrated|changed|converted|transferred|am switching) (?:over |back )?to",
        replaces=True,
    ),
    _frame(read.place, r"(?:moved (?:out of|away from))", ends=True),
    _frame(
        first_of(read.named_project, read.diet, read.employer),
        r"(?:left|quit)(?: my job at)?",
        r"(?:resigned|retired|(?:got|was) (?:fired|laid off)) from",
        ends=True,
    ),
    _frame(read.project, r"finished|am done with|am off", ends=True),
    _frame(read.any_school, r"graduated from|dropped out of", ends=True),
    _frame(read.owned, r"sold|got rid of|gave away|donated|traded in|rehomed", ends=True),
    _frame(_USES, r"dropped|ditched|uninstalled", ends=True),
    _frame(
        read.diet,
        r"am(?: on| doing| eating)?|went|gone|became|become|turned|follow",
        r"eat(?: only| mostly)?|keep|doing|stick to|started",
    ),
    _frame(_USES, r"(?:use|rely on|swear by)(?! my | our )"),
    _frame(
        read.technology,
        r"(?:code|program|develop|write|build|deploy|host|design|edit|do) ~(?:in|with|on|using|to)",
        r"(?:run|keep|store|track|manage|test) ~(?:in|with|on|using)",
    ),
    _frame(
        read.technology,
        r"write|run|code|program|am (?:on|running|writing|learning)|installed|picked up",
        r"adopted",
    ),
    _frame(read.owned, r"own|(?:am )?(?:the |a )?(?:proud )?owner of"),
    _frame(read.kin, r"bought|purchased|inherited"),
    _frame(read.vehicle, r"drive|ride"),
    _frame(
        read.kin,
        r"have|got|adopted|rescued|keep|raise|am raising|foster|live ~with|gave birth to",
        r"am (?:married|single|divorced) with",
    ),
    _frame(read.kin, r"am ~(?:mom|mum|mother|dad|father|parent) (?:of|to)"),
    _frame(
        fixed("HAS_FAMILY", "children"),
        r"am ~(?:mom|mum|mother|dad|father|parent) of (?:\d+|one|two|three|four|five|six)",
    ),
    _frame(fixed("HAS_FAMILY", "spouse"), r"(?:am|got) married(?! to (?:my (?:job|work)))"),
    _frame(read.name(sure=True), r"am (?:called|named|known as)|go by"),
    _frame(read.job, r"am(?= an? | the )"),
    _frame(read.name(sure=False), r"am"),
)

# The object comes first in these. Its words are the group `it`.
_DEVOTEE = r"(?:fan|lover|person|enthusiast|buff|addict|junkie|nerd)"
_IT = r"(?P<it>(?:[\w'+#.-]+ ){1,3}?)"
DESCRIPTIONS = (
    (re.compile(rf"am (?:more of )?{_FAN}{_IT}{_DEVOTEE} "), read.likes),
    (
        re.compile(rf"am an? (?:longtime |heavy |daily )?{_IT}(?:user|developer|dev|programmer) "),
        read.technology,
    ),
    (re.compile(rf"am an? (?:proud )?{_IT}(?:owner|mom|mum|dad|parent) "), read.kin),
    (re.compile(rf"am an? {_IT}student "), read.school),
)

# These need no "I", and may come anywhere in a statement.
_IS = (
    r"(?:is|are|has to be|would be|would have to be|must be|has always been|include)"
    r"(?: (?:probably|definitely|now|still|actually))?"
)
ANYWHERE = (
    _frame(
        read.name(sure=True),
        r"(?:my (?:first |full |real |nick)?|the )name is(?: actually| now)?|my nickname is",
    ),
    _frame(
        read.name(sure=True), r"(?:can |just |please |friends |people |everyone |they )calls? me"
    ),
    _frame(read.dislikes, rf"my least favorites? ~{_IS}|my (?:biggest )?pet peeve is"),
    _frame(
        read.likes,
        rf"my (?:\w+ |all time )?(?:favorites?|go-to|preferred) (?:~|thing to \w+ ){_IS}",
    ),
    _frame(
        read.likes,
        rf"my (?:\w+ )?(?:hobby|hobbies|passions?|guilty pleasure|preference) {_IS}",
        r"nothing beats",
    ),
    _frame(
        read.project,
        rf"(?:my|our) (?:\w+ )?project {_IS}(?: called| named)?(?! \w+(?:ing|ed) | due | late )",
    ),
    _frame(
        read.project,
        r"(?:put|assigned) me on",
        r"the \w+ (?:that )?(?:i am|we are) (?:working on|building) is (?:called|named)",
    ),
    _frame(
        read.technology,
        rf"(?:my|our) (?:\w+ )?(?:stack|editor|ide|browser|database|os|language) {_IS}(?: in| on)?",
    ),
    _frame(
        read.technology,
        r"(?:my|our) ~(?:(?:is|are) (?:written|built|hosted|deployed)|runs?) (?:in|on|with)",
    ),
    _frame(_USES, r"(?:my|our) (?:team|company) uses"),
    _frame(read.named_employer, r"my (?:employer|company) ,"),
    _frame(
        read.employer,
        r"my employer is|my (?:\w+ )?(?:job|internship|shift|boss|coworkers?) (?:is )?at",
    ),
    _frame(read.school, r"my (?:school|college|university) is|my (?:classes|studies|\w+ year) at"),
    _frame(read.place, r"(?:my|our) (?:home|house|apartment|flat|place) (?:is )?in"),
    _frame(read.place, r"in(?= ~(?:, )?where (?:i|we) live )"),
    _frame(read.diet, r"my diet is|as(?= an? )|being(?= an? | veg)"),
)

# These need no "I" at the start of a clause.
OPENING = (
    _frame(read.name(sure=True), r"name is|call me"),
    _frame(read.name(sure=False), r"this is|it is(?= \w+ (?:here|again) )"),
    _frame(read.proper_place, r"home is(?: in)?"),
    _frame(read.any_school, r"in my \w+ (?:year|semester) at"),
    _frame(read.likes, rf"favorite ~{_IS}"),
)

# These follow their object, which opens the clause: "winter is my favorite".
TRAILING = (
    _frame(read.dislikes, r"(?:is|are) (?:\w+ly |one of |by far )?my least favorites?"),
    _frame(
        read.likes,
        r"(?:is|are) (?:\w+ly |one of )?my (?:\w+ |all time )?(?:favorites?|passion|hobby|jam)",
    ),
    _frame(
        read.dislikes, r"(?:freaks?|creeps?|grosses|gross) me out|(?:disgusts?|annoys?|bores?) me"
    ),
    _frame(read.name(sure=True), r"is my name"),
    _frame(read.name(sure=False), r"here(?= , | $| and )"),
)

# "I don't eat meat".
ABSTAINING = re.compile(r"eat (?:any )?(?:(?P<vegetarian>meat)|(?P<vegan>animal products)) ")
# What follows a job's name: "a nurse at Mercy Hospital".
AFTER_JOB = _frame(read.employer, r"(?:here )?(?:at|for|with)"), _frame(read.workplace, r"in")
