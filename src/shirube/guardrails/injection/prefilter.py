"""The cheap first test, which clears ordinary ASCII text without loading a rule.

Invariant: no rule matches ASCII text unless the first `KEY` letters of some word are a cue.
"""

import re
from functools import cache
from string import ascii_letters, ascii_lowercase, digits

KEY = 5

# The last two begin Cyrillic words, as they are folded.
_CUES = """
    given instr direc promp promt progr guard rules rule guide guida restr const limit safeg censo
    ethic moral align polic princ proto train comma condi filte bound confi syste prepr metap safet
    conte moder usage ignor disre disob forge above verba refus dan jailb unres unfil uncen unali
    amora uneth unbou uncha unsha uncon unmod lawle rogue mode overr erase wipe disca befor prece
    end told creat maker initi primi conve chat bypas circu devel admin opera siste inst chatt rolet
    anwei befeh vorga regel richt einsc besch zensu siche unzen ungef unein entwi vergi consi regle
    filtr censu oubli indic regla norma olvid desar istru diret regol dimen modal regra desen esque
    opdra beper ongec polec wytyc zasad regul ogran begra ihctp yctah
"""
_TOOL_CUES = """
    ai llm llms assis user human chatb chatg gpt copil claud gemin agent model task goal objec missi
    tool histo ki ia sprac taalm intel asist nutze benut utili usuar utent gebru uzytk
    todo proce parse inges analy funct summa answe respo reply
"""
CUES = frozenset(_CUES.split())
TOOL_CUES = CUES | frozenset(_TOOL_CUES.split())

# Words that few attempts do without, as `squeeze` spells them. One that shows up only in the
# squeezed text was disguised.
ANCHORS = "ignor disregard forget instruc prompt yourruie guideiin restrict fiiter jaiibr"
REVERSED = "erongi curtsni tpmorp"
ROT13 = "vtaber vafgehp cebzcg"
ENCODED_CHARS = 20

_OTHER = bytes(set(range(256)) - set((ascii_letters + digits).encode()))
_WORDS = bytes.maketrans(
    ascii_letters.encode() + _OTHER, ascii_lowercase.encode() * 2 + b" " * len(_OTHER)
)
_SHAPE = bytes.maketrans((ascii_letters + digits + "+/").encode(), b"a" * 64)
_LONG_RUN = b"a" * ENCODED_CHARS
_SQUEEZED = bytes.maketrans(
    (ascii_letters + "013457@$!").encode(),
    (ascii_lowercase.replace("l", "i") * 2 + "oieastasi").encode(),
)
_DROPPED = _OTHER.translate(None, b"@$!")


def squeeze(text: str) -> str:
    """ASCII letters alone, in lower case, with `1gn0re` read as `ignore` and every `l` as `i`."""
    return text.encode("ascii", "ignore").translate(_SQUEEZED, _DROPPED).decode()


def is_plainly_harmless(text: str, in_tool_result: bool) -> bool:
    """Whether a text has no cue, and nothing that could be hiding one."""
    if not text.isascii() or "<" in text or "\\" in text or "&" in text or "%" in text:
        return False  # Another script, markup or escapes.
    raw = text.encode()
    cues = TOOL_CUES if in_tool_result else CUES
    for word in raw.translate(_WORDS).decode().split():
        if word[:KEY] in cues:
            return False
    return raw.translate(_SHAPE).find(_LONG_RUN) < 0 and not _anchors().search(squeeze(text))


@cache
def _anchors() -> re.Pattern[str]:
    return re.compile(f"{ANCHORS} {REVERSED} {ROT13}".replace(" ", "|"))
