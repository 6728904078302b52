"""When two names are the same thing. Stores keep these forms, so they must not change."""

import hashlib
import re
import unicodedata

from shirube.search import terms

USER = "@user"
"""The id of the user's own node. No name has this normal form."""

LONGEST_NAME = 120

# Case tells placeholders apart, and a tool needs them exactly as they were.
_PLACEHOLDER = r"(\[[A-Z_]+_\w+\])"
_ALIASES = {
    "postgres": "postgresql",
    "golang": "go",
    "k8s": "kubernetes",
    "js": "javascript",
    "nyc": "new york",
    "new york city": "new york",
    "science fiction": "sci fi",
    "mom": "mother",
    "mum": "mother",
    "dad": "father",
}
_PROPER_TYPES = frozenset({"user", "person", "name", "place", "organization", "project"})


def clean(name: str) -> str:
    """A name on one line, with nothing invisible in it, and not too long."""
    words = name[: LONGEST_NAME * 4].split()
    visible = "".join(c for c in " ".join(words) if c.isprintable() or c in "\u200c\u200d")
    if len(visible) > LONGEST_NAME:
        visible = re.sub(r"\[\w*$", "", visible[:LONGEST_NAME])
    return visible.strip()


def node_id(name: str) -> str:
    """The normal form of a name: `NASA`, `nasa` and `the NASA.` share one."""
    parts = re.split(_PLACEHOLDER, name)
    parts[::2] = [
        re.sub(r"[-_\s]+", " ", unicodedata.normalize("NFKC", part).casefold())
        for part in parts[::2]
    ]
    key = "".join(parts).strip(" \"'“”‘’,;:!?@").rstrip(".")
    key = re.sub(r"^(?:the |my |an? (?=\w{2}))?(?:project )?(?=\S)", "", key).lstrip("@")
    key = re.sub(r"(?<=\S),? (?:inc|ltd|llc|corp|gmbh|plc|project)$", "", key)
    return _ALIASES.get(key, key)[: LONGEST_NAME * 2]


def likeness(key: str, kind: str) -> str:
    """A looser form, without spaces, dots and plurals. Short names are only like themselves."""
    if kind == "organization":
        key = re.sub(r"^(university|college) of (.+)", r"\2 \1", key)
    if kind not in _PROPER_TYPES and kind != "technology" and len(key) > 3:
        key = re.sub(r"(?<=\w\w)(?:ies|ie|y)$", "y", key)
        key = re.sub(r"(?<![su])s$", "", key)
    # "Python 3.11" is not "Python 31.1".
    return re.sub(r"(?<!\d)[ .']|[ .'](?!\d)", "", key) if len(key) > 4 else key


def edge_id(subject: str, relation: str, target: str) -> str:
    """The same for the same three, in any process."""
    return hashlib.sha256(f"{subject}\n{relation}\n{target}".encode()).hexdigest()[:32]


def whole(key: str) -> str:
    """The search term that stands for a whole name."""
    return f"={key}"


def search_terms(key: str, name: str) -> set[str]:
    """The terms by which a query finds a node."""
    return set() if key == USER else {whole(key), *terms(name)}
