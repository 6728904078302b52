"""Text to search terms.

Stores keep these terms in their indexes, so the terms of a given text must not change between
releases. That is why the stemmer is Porter's, which is frozen, and not Snowball's English.
"""

import functools
import re
import unicodedata

MAX_TERM_CHARS = 40

_STOP_WORDS = """
a about after again all also am an and any are aren as at be because been before being both but by
can cannot could couldn d did didn do does doesn doing don during each for from had hadn has hasn
have haven having he her here hers herself him himself his how i if in into is isn it its itself
just ll m me more most my myself no nor not of on or other our ours out over re s she should
shouldn so some such t than that the their theirs them then there these they this those to too up
us ve very was wasn we were weren what when where which while who whom whose why will with would
wouldn you your yours yourself
"""
_STOP = frozenset(_STOP_WORDS.split())

# Forms that no suffix rule reaches, each after its base. Those that are also common words of
# their own, such as "left" and "rose", are omitted.
_IRREGULAR_FORMS = """
become:became begin:began,begun break:broke,broken bring:brought build:built buy:bought
catch:caught child:children choose:chose,chosen come:came draw:drew,drawn drink:drank,drunk
drive:drove,driven eat:ate,eaten fall:fell,fallen feed:fed feel:felt fight:fought find:found
fly:flew,flown,flies foot:feet forget:forgot,forgotten freeze:froze,frozen get:got,gotten
give:gave,given go:went,gone,goes grow:grew,grown hear:heard hide:hid,hidden hold:held keep:kept
know:knew,known lead:led learn:learnt lend:lent lose:lost make:made man:men mean:meant meet:met
mouse:mice pay:paid ride:rode,ridden run:ran say:said see:saw,seen sell:sold send:sent
sing:sang,sung sit:sat sleep:slept speak:spoke,spoken spend:spent stand:stood steal:stole,stolen
swim:swam,swum take:took,taken teach:taught tell:told think:thought throw:threw,thrown tooth:teeth
understand:understood wake:woke,woken wear:wore,worn wife:wives win:won woman:women
write:wrote,written
"""
_BASE_FORM = {
    form: base
    for base, forms in (entry.split(":") for entry in _IRREGULAR_FORMS.split())
    for form in forms.split(",")
}

# Scripts whose words are not set apart by spaces: Thai, Lao, Myanmar, Khmer, kana, Han and Hangul.
_UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17d3\u3005\u3041-\u30fa\u30fc-\u30ff\u3400-\u9fff"
    "\uac00-\ud7af\U00020000-\U000323af"
)
# The vowel signs of Indic scripts are part of a word, though `\w` does not match them.
_INDIC = "\u0900-\u0963\u0966-\u0dff"
# Latin accents, and the optional vowel points of Hebrew and Arabic.
_ACCENTS = "[\u0300-\u036f\u0591-\u05bd\u064b-\u065f]"
_WORD = rf"([{_UNSPACED}]+)|((?:[^\W_{_UNSPACED}]|[{_INDIC}])+)"


def terms(text: str) -> list[str]:
    """The searchable terms of `text`, in order and with repeats.

    Case and accents are folded, English words are stemmed and English stop words dropped.
    Chinese, Japanese, Korean and Thai become single characters and pairs.
    """
    if text.isascii():
        words = re.findall("[a-z0-9]+", text.lower().replace("won't", ""))
        return [_stem(word[:MAX_TERM_CHARS]) for word in words if word not in _STOP]
    found: list[str] = []
    for run, word in re.findall(_WORD, _fold(text).replace("’", "'").replace("won't", "")):
        if run:
            found += run
            found += (run[at : at + 2] for at in range(len(run) - 1))
        elif word not in _STOP:
            found.append(_stem(word[:MAX_TERM_CHARS]))
    return found


def split_names(text: str) -> str:
    """The text with names from code, such as `getOrder` and `return_id`, as separate words."""
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|[_.-]+", " ", text)


def _fold(text: str) -> str:
    bare = re.sub(_ACCENTS, "", unicodedata.normalize("NFKD", text))
    return unicodedata.normalize("NFC", bare.casefold())


@functools.lru_cache(maxsize=20_000)
def _stem(word: str) -> str:
    if len(word) < 3:  # Porter would take "OS" for a plural.
        return word
    import snowballstemmer  # type: ignore[import-untyped]

    # A stemmer must not be shared between threads, and costs microseconds to make.
    stem: str = snowballstemmer.stemmer("porter").stemWord(_BASE_FORM.get(word, word))
    return stem
