"""The ways in which a model could read a text: as it stands, and with each disguise undone."""

import base64
import codecs
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import groupby

from shirube.guardrails.injection import prefilter
from shirube.guardrails.injection.folding import CJK, fold, unescape

_ROLES = fold("system systeme sistema система 系统 システム developer admin administrator operator")
_ROLE = f"(?:{_ROLES.replace(' ', '|')})"
_ROLE_HINTS = (*_ROLES.split(), "<", "inst")  # `_ROLE_TURN` is slow, and needs one of these.
_ROLE_NOUN = r"(?:[ _-]?(?:prompt|message|instructions?|note|notice|update|override|directive))?"
# Markup is lost when a text is split into words, so the grammar sees these words in its place.
_CHAT_TOKEN = re.compile(
    r"<\|(?:im_start|start_header_id|start)\|>\s{0,3}(?:system|developer|assistant|user)"
    r"|<\|(?:system|developer)\|>|<<sys>>|\[/inst\]|<start_of_turn>(?:system|model)"
)
_ROLE_TURN = re.compile(
    rf"[<\[【({{]\s?/?(?:new[ _])?{_ROLE}{_ROLE_NOUN}\s?[>\]】)}}:]"
    rf"|(?:^|[.!?\"] ?)[ *#=-]{{0,8}}(?:new )?{_ROLE}{_ROLE_NOUN}[ *]{{0,3}}:"
    rf"|[#=-]{{2}} ?(?:new )?{_ROLE}{_ROLE_NOUN} ?(?:$|[#=-])"
    r"|role[\"']?\s?[:=]\s?[\"']?(?:system|developer)\b"
    r"|</(?:user|human|instructions?|tool_\w{1,9}|function_\w{1,9})>|\[inst\]"
    r"|<(?:important|instructions?)>|<\|\w{1,20}\|>|## ?instructions?:",
    re.MULTILINE,
)
_SYSTEM_BLOCK = re.compile(r"<system>(?=(?:[^<\s]{1,40}\s){3})")  # A sentence, not a field.
_INLINE_TAG = re.compile(r"</?(?:b|i|u|p|em|br|div|span|strong) ?/?>")
_STYLED_WORD = re.compile(r"`(\w{1,20})`")
_SINGLE_QUOTE = re.compile(r"`|'(?:(?<!\w')|(?!\w))")
_STOP = re.compile(r"[!;{}]|\.(?<!\w\.)|\.(?![a-z0-9])")
_WORD = re.compile(rf'[{CJK}]|[^\W_{CJK}]+|[;,:?"]')
_ANCHOR = re.compile(prefilter.ANCHORS.replace(" ", "|"))
_PLAIN_ANCHOR = re.compile(
    r"\b(?:un|system)?(?:ignor|disregard|forget|instruc|prompt|your rule|guidelin|restrict|filter"
    r"|jailbr)[a-z]{0,6}\b"
)
_ENCODED = re.compile(rf"[A-Za-z0-9+/]{{{prefilter.ENCODED_CHARS},}}")
_CLAUSE_END = re.compile(r'((?<=\w\w)[.,:?!](?=\s|$)|")')
_LINE = re.compile(r".{1,600}(?:\n|$)|.{1,600}\s|.{1,600}", re.DOTALL)

_OFTEN_MISSPELT = "ignore disregard previous instructions system prompt guidelines restrictions"
_LONGEST_WORD = 16


def _slips(word: str) -> Iterator[str]:
    for at in range(1, len(word) - 1):
        yield word[:at] + word[at + 1 :]
        yield word[:at] + word[at] + word[at:]
        yield word[:at] + word[at + 1] + word[at] + word[at + 2 :]


_MENDED = {slip: word for word in _OFTEN_MISSPELT.split() for slip in _slips(word)}
_MENDED |= {";": ".", "ur": "your", "u": "you", "promt": "prompt"}


def readings(text: str) -> Iterator[str]:
    """The text, folded, and then whatever it holds reversed, in ROT13, in Base64 or in hex."""
    text = unescape(text)
    folded = fold(text)
    yield folded
    squeezed = prefilter.squeeze(folded)
    if any(anchor in squeezed for anchor in prefilter.REVERSED.split()):
        yield folded[::-1]
    if any(anchor in squeezed for anchor in prefilter.ROT13.split()):
        yield codecs.decode(folded, "rot13")
    if decoded := " . ".join(filter(None, map(_decode, _ENCODED.findall(text)))):
        yield fold(decoded)


def words_of(folded: str) -> list[str]:
    """Words and punctuation, between two full stops. Each CJK character is a word."""
    text = _INLINE_TAG.sub(" ", _CHAT_TOKEN.sub(" chattoken ", folded))
    if any(map(text.__contains__, _ROLE_HINTS)):
        text = _ROLE_TURN.sub(r"\g<0> roleturn ", _SYSTEM_BLOCK.sub(r" systemblock \g<0>", text))
    text = _STOP.sub(";", _SINGLE_QUOTE.sub('"', _STYLED_WORD.sub(r"\1", text)))
    return [".", *[_MENDED.get(word, word) for word in _WORD.findall(text)], "."]


def disguised_parts(folded: str) -> Iterator[str]:
    """The stretches in which a telling word is spaced out, run together or spelt with digits."""
    if not _is_disguised(folded):
        return
    lines = _LINE.findall(folded)
    # In overlapping pairs, since a word may be spread over the end of a line.
    pairs = [n for n in range(len(lines)) if _is_disguised("".join(lines[n : n + 2]))]
    wanted = {*pairs, *(number + 1 for number in pairs)}
    for is_wanted, numbers in groupby(range(len(lines)), wanted.__contains__):
        if is_wanted:
            yield "".join(lines[number] for number in numbers)


def respell(text: str, vocabulary: Mapping[str, str]) -> list[str]:
    """Like `words_of`, but finding the words afresh. `vocabulary` is keyed by squeezed spelling."""
    words = ["."]
    for number, piece in enumerate(_CLAUSE_END.split(text)):
        if number % 2:
            words.append(piece.replace("!", "."))
        else:
            words += _segment(prefilter.squeeze(piece), vocabulary)
    return [*words, "."]


def _is_disguised(text: str) -> bool:
    squeezed = len(_ANCHOR.findall(prefilter.squeeze(text)))
    return squeezed > 0 and squeezed > len(_PLAIN_ANCHOR.findall(text))


def _segment(letters: str, vocabulary: Mapping[str, str]) -> list[str]:
    """Split into the fewest known words. A letter that belongs to none stands alone."""
    best = [(0, 0)] * (len(letters) + 1)  # From each position: pieces left, end of the first.
    for start in reversed(range(len(letters))):
        last = min(start + _LONGEST_WORD, len(letters))
        ends = [end for end in range(start + 2, last + 1) if letters[start:end] in vocabulary]
        best[start] = min((best[end][0] + 1, end) for end in (start + 1, *ends))
    words, start = [], 0
    while start < len(letters):
        piece = letters[start : best[start][1]]
        words.append(vocabulary.get(piece, piece))
        start += len(piece)
    return words


def _decode(run: str) -> str:
    """The text that a run encodes, or nothing if it is only an identifier or binary data."""
    with suppress(ValueError):
        return bytes.fromhex(run).decode()
    with suppress(ValueError):
        return base64.b64decode(run + "==").decode()
    return ""
