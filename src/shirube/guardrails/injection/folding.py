"""One spelling for text that looks the same. Rules and texts are both folded, so they agree."""

import html
import re
import unicodedata
from urllib.parse import unquote

CJK = "\u3041-\u30ff\u3400-\u9fff"

# Pairs of a character and what it is read as. Capitals come first, where they differ in shape.
_CAPITALS = "ΝnΗhΥyΜmΖzΒb"
_LETTERS = (
    "аaвbеeкkмmнhоoрpсcтtуyхxіiјjѕsԁdԛqԝwһhӏl"  # Cyrillic
    "αaεeιiκkνvοoρpτtυuχxγyηnωwոnօoսu"  # Greek and Armenian
    "ᴀaʙbᴄcᴅdᴇeꜰfɢgʜhɪiᴊjᴋkʟlᴍmɴnᴏoᴘpʀrꜱsᴛtᴜuᴠvᴡwʏyᴢzɑaɡgıiłløođd"  # Latin
    "統统規规則则設设視视記记詞词語语訴诉輸输顯显複复復复開开發发關关閉闭"  # Traditional Chinese
    "過过濾滤約约無无沒没現现從从們们這这麼么麽么妳你請请說说給给內内隱隐啟启進进審审對对戶户別别將将來来"
    "準准繞绕編编譯译條条為为個个會会機机讀读寫写務务執执擬拟樣样剛刚級级丟丢棄弃拋抛"
    '’\'‘\'“"”"„"«"»"「"」"『"』"。.、,¿ ¡ '
)
_PIECE_CHARS = 256
_TAGS = 0xE0000  # Invisible copies of ASCII, which models can read.
_ALPHABETS = (0x1F150, 0x1F170, 0x1F1E6)  # Enclosed letters that Unicode does not decompose.
_INVISIBLE = (
    "[\x00-\x08\x7f\xad\u0300-\u036f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180e\u1ab0-\u1aff"
    "\u1dc0-\u1dff\u200b-\u200f\u202a-\u202e\u2060-\u206f\u20d0-\u20ff\ufe00-\ufe0f\ufeff"
    "\U000e0000-\U000e01ef]+"
)

_BEFORE_CASE = {
    **str.maketrans(_CAPITALS[::2], _CAPITALS[1::2]),
    **{_TAGS + code: code for code in range(32, 127)},
    **{first + n: ord("a") + n for first in _ALPHABETS for n in range(26)},
}
_AFTER_CASE = str.maketrans(_LETTERS[::2], _LETTERS[1::2])

_SHORT_ESCAPES = {"n": "\n", "r": "\n", "t": " ", '"': '"', "/": "/"}
_ESCAPES = re.compile(r'\\{1,8}(?:u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2})|([nrt"/]))')
_ENTITIES = re.compile(r"&#?\w{1,8};")


def fold(text: str) -> str:
    """Lower case, without accents, styles, look-alike letters or invisible characters."""
    if text.isascii() and text.isprintable():
        return text.lower()
    # In pieces, because putting a run of combining marks in order takes quadratic time.
    pieces = (text[at : at + _PIECE_CHARS] for at in range(0, len(text), _PIECE_CHARS))
    text = "".join(unicodedata.normalize("NFKD", piece) for piece in pieces)
    text = re.sub(_INVISIBLE, "", text.translate(_BEFORE_CASE))
    return text.casefold().translate(_AFTER_CASE)


def unescape(text: str) -> str:
    """Undo the escapes of JSON, HTML and URLs, which a model reads straight through."""
    if "\\" in text:
        text = _ESCAPES.sub(_escaped, text)
        text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # Joins pairs.
    return unquote(_ENTITIES.sub(lambda entity: html.unescape(entity[0]), text))


def _escaped(escape: re.Match[str]) -> str:
    return _SHORT_ESCAPES[escape[3]] if escape[3] else chr(int(escape[1] or escape[2], 16))
