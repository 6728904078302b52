"""Finds secrets by their issuers' formats. There is no entropy rule: it fires on code and ids."""

import re
from collections.abc import Iterator

from shirube._scanning import BREAKS, Kind, TextSpan, lazy, view_of

REDACTED = "[REDACTED]"
# Every secret but a private key or a URL's password lies within a token of at least this length.
MIN_TOKEN = 14

_FORMATS = {
    "OpenAI, Anthropic and others": r"sk-(?=[\w-]{0,40}?(?:[A-Z0-9]|[a-z]{20}))[\w-]{20,}",
    "Stripe, Clerk": r"[sr]k_(?:live|test|prod)_\w{10,}|whsec_[\w+/=]{20,}",
    "AWS": r"(?:AKIA|ASIA|ABIA|ACCA)[A-Z0-9]{16}\b|ABSK[A-Za-z0-9+/]{60,}=*",
    "Google": r"AIza[\w-]{30,}|ya29\.[\w.-]{20,}[\w-]|GOCSPX-[\w-]{20,}|1//0[\w-]{40,}",
    "Azure": r"[\w~.]{3}\dQ~[\w~.-]{31,34}",
    "GitHub": r"gh[pousr]_\w{20,}|github_pat_\w{22,}",
    "GitLab": r"gl(?:pat|dt|rt|ptt|cbt|oas)-[\w.-]{19,}[\w-]",
    "Slack": r"(?:xox[abeoprs]|xapp)-[\w-]{10,}",
    "Slack webhook": r"(?<=hooks\.slack\.com/services/)[\w/]{20,}",
    "Discord webhook": r"(?<=/api/webhooks/)\d{17,20}/[\w-]{40,}",
    "Discord": r"[MNO][\w-]{23,27}\.[\w-]{6}\.[\w-]{27,}",
    "Telegram": r"(?:bot)?\d{8,10}:AA[\w-]{30,}",
    "JSON web token": r"(?<![_-])eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*",
    "Twilio": r"SK[0-9a-f]{32}\b",
    "SendGrid": r"SG\.[\w-]{16,32}\.[\w-]{16,}",
    "Mailgun, Mailchimp, Brevo": r"key-[0-9a-z]{32}\b|[0-9a-f]{32}-us\d{1,2}\b|xkeysib-[\w-]{40,}",
    "npm, PyPI, RubyGems, Docker": r"(?:npm|rubygems)_[^\W_]{30,}|(?:pypi-Ag|dckr_pat_)[\w-]{20,}",
    "Hugging Face, Groq, Replicate": r"(?:hf|gsk|r8)_[^\W_]{30,}",
    "xAI, Perplexity, NVIDIA": r"(?:xai|pplx)-[^\W_]{32,}|nvapi-[\w-]{40,}",
    "Tavily, Pinecone, LangSmith": r"tvly-[\w-]{24,}|(?:pcsk|lsv2_pt|lsv2_sk)_\w{30,}",
    "Shopify, Square": r"shp(?:at|ss|ca|pa)_\w{32,}|sq0(?:atp|csp)-[\w-]{22,}|EAAA[\w-]{56,}",
    "DigitalOcean, Databricks": r"do[opr]_v1_\w{40,}|dapi[0-9a-f]{32}(?:-\d)?",
    "Vault, Doppler": r"hv[sbr]\.[\w-]{24,}|dp\.(?:pt|st|sa)\.[\w.]{30,}\w",
    "age": r"AGE-SECRET-KEY-1\w+",
    "Linear, Notion, Figma": r"(?:lin_api|ntn|secret)_[^\W_]{40,}|figd_[\w-]{30,}",
    "Atlassian, Postman, Airtable": r"ATATT3[\w=-]{40,}|PMAK-[\w-]{40,}|pat\w{14}\.[0-9a-f]{64}",
    "Supabase, PlanetScale": r"sbp_[0-9a-f]{40}|(?:sb_secret|pscale_tkn|pscale_pw)_[\w-]{20,}",
    "Grafana, Sentry, New Relic": r"(?:glsa|glc|sntry[su])_[\w+/=]{32,}|NRAK-[A-Z0-9]{27}",
}
_FORMAT = lazy(rf"(?<![A-Za-z0-9])(?:{'|'.join(_FORMATS.values())})", re.ASCII)
_LONG_TOKEN = lazy(rf"[^{BREAKS}]{{{MIN_TOKEN},}}")

# Values with no format of their own, known by the name that they are given.
_NAMED = lazy(
    r"(?:(?:api[_ -]?(?:key|token|secret)|(?:secret|access|account|private)[_ -]?key|client_?secret"
    r"""|(?:access|auth|refresh|session)_?token)["'\\]{0,2} {0,2}(?:[:=]| is) {0,2}["'\\]{0,2}"""
    r"|bearer |authorization: basic )(?=([\w+/~.-]{15,}[\w+/]={0,2}))"
    r"|(?:password|passwd|pwd)=(?=([^\s\"'&;,\\=]{10,}))",
    re.ASCII | re.IGNORECASE,
)
_NAME_REACH = 32
_RANDOM = lazy(r"(?=.*\d)(?=.*[A-Za-z])|(?:.*?[a-z][A-Z]){5}")
_URL_PASSWORD = lazy(
    rf"://([^{BREAKS}/:@\\]{{0,128}}+):(?!\d+[?#])([^{BREAKS}/\\]{{1,256}})@(?=[\w\[])"
)

# What stands where a secret would, and holds none: a template's variable, or code that fetches it.
_TEMPLATE = lazy(
    r"[$#]?\{\{?[A-Za-z_][\w.]*\}\}?|\$\([A-Za-z_]\w*\)|<[A-Za-z][\w-]*>|%\(\w+\)s|%s|\{\d?\}"
    r"|\$[A-Z]+(?:\d?_[A-Z]+\d{0,2})*|%[A-Z]\w*%|\[[A-Z_-]+\]|\*{3,}|x{3,}"
)
_STAND_IN_LOGIN = lazy(r"(?i)(?:user(?:name)?:pass(?:word)?|\w*key_id:\w*secret[a-z_]*)")
_CODE = lazy(r"(?:[$#]?\{)?([A-Za-z_$][\w$]*(?:(?:\??\.|::|->)[A-Za-z_]\w*)*)([(\[](?!\d{3}))?")
_NAME_PART = lazy(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_SECRET_WORDS = frozenset({"key", "apikey", "token", "secret", "password", "pass", "pwd"})

_NAMED_VALUE = Kind("secret", "a random value with a name such as api_key")
_IN_URL = Kind("secret", "a password in a URL")
_KEY_BLOCK = Kind("secret", "a private key")

_BEGIN = "-----BEGIN"
_PRIVATE_KEY = lazy(
    r"(?P<head>-----BEGIN[ A-Z0-9]{0,20} PRIVATE KEY(?: BLOCK)?-----)"
    r"(?:[^-]++|-(?!----))*+(?P<foot>-----END[ A-Z0-9]{0,40}-----)?"
)
_KEY_LINES = lazy(r"(?:(?:\s|\\[nr]|[\w-]{1,12}: [^\n]{0,80}\n)*+[A-Za-z0-9+/=]{16,})+")
_LONGEST_MARKER = 56


def strip_secrets(text: str, *, keep_lines: bool = False) -> str:
    """`text` with each secret replaced, for what is stored without passing the guardrails.

    With `keep_lines`, every line keeps its number.
    """
    pieces: list[str] = []
    done = 0
    for start, end, _ in sorted(find_secrets(view_of(text))):
        if start >= done:
            pieces += text[done:start], REDACTED
            if keep_lines:
                pieces.append("\n" * text.count("\n", start, end))
        done = max(done, end)
    return "".join(pieces) + text[done:]


def find_secrets(text: str, start: int = 0) -> Iterator[TextSpan]:
    """The secrets in `text[start:]`. Spans may overlap, and are in no order."""
    for token in _LONG_TOKEN.finditer(text, start):
        first, end = token.span()
        for found in _FORMAT.finditer(text, first, end):
            yield TextSpan(*found.span(), _kind_of_format(found))
        for found in _NAMED.finditer(text, max(0, first - _NAME_REACH), end):
            at, stop = found.span(found.lastindex or 0)
            if at >= first and _RANDOM.match(text[at : min(stop, at + 64)]):
                stop = _before_closing_brackets(text, at, stop)
                if not _only_names_a_secret(text, at, stop):
                    yield TextSpan(at, stop, _NAMED_VALUE)
    if "@" in text:
        for found in _URL_PASSWORD.finditer(text, start):
            login = f"{found[1]}:{found[2]}"
            if not (_TEMPLATE.fullmatch(found[2]) or _STAND_IN_LOGIN.fullmatch(login)):
                yield TextSpan(*found.span(2), _IN_URL)
    if _BEGIN in text:
        for key in _PRIVATE_KEY.finditer(text, start):
            # A key that was cut short ends with its last line. A header alone is only talk.
            last = key if key["foot"] else _KEY_LINES.match(text, key.end("head"), key.end())
            if last:
                yield TextSpan(key.start(), last.end(), _KEY_BLOCK)


def _kind_of_format(found: re.Match[str]) -> Kind:
    for issuer, pattern in _FORMATS.items():
        if re.compile(pattern, re.ASCII).match(found.string, found.start(), found.end()):
            return Kind("secret", f"a key in the format of {issuer}")
    return Kind("secret")


def _before_closing_brackets(text: str, start: int, end: int) -> int:
    """Where a value ends, without the brackets of the code around it."""
    if text[end - 1] not in ")]}" or any(bracket in text[start:end] for bracket in "([{"):
        return end
    return start + len(text[start:end].rstrip(")]}"))


def _only_names_a_secret(text: str, start: int, end: int) -> bool:
    """Whether `text[start:end]` is a variable, an attribute or a call, rather than a value."""
    if _TEMPLATE.fullmatch(text, start, end):
        return True
    code = _CODE.match(text, start, min(end + 4, start + 200))
    if code is None:
        return False
    name, opens = code.groups()
    if not opens and text[code.end() : end] not in ("", "}"):
        return False
    parts = _NAME_PART.findall(name)
    numbers = [part for part in parts if part.isdigit()]
    # A random string falls into many short parts, and a name into a few words.
    if len(parts) * 3 > len(name) or len(numbers) > 2 or any(len(n) > 5 for n in numbers):
        return False
    says_so = not parts[-1].isdigit() and not _SECRET_WORDS.isdisjoint(map(str.lower, parts))
    if text[start - 1] in "\"'" and text[start] not in "${#":  # Quoted, it is a literal.
        return says_so and name.isupper() and "_" in name
    is_compound = "." in name or "_" in name or (name[0].islower() and not name.islower())
    is_path = name.count(".") > 1 and not parts[-1].isdigit()
    return is_path or (is_compound and (says_so or bool(opens)))


def open_key(text: str, start: int) -> int:
    """Where a private key that may not have ended yet begins, or else the end of `text`."""
    if _BEGIN not in text:
        return len(text)
    near_end = len(text) - _LONGEST_MARKER
    for key in _PRIVATE_KEY.finditer(text, start):
        if not key["foot"] and key.end() >= near_end:
            return key.start()
    header = text.find(_BEGIN, max(start, near_end))
    return header if header >= 0 else len(text)
