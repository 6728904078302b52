"""Finds secrets by their issuers' formats. There is no entropy rule: it fires on code and ids."""

import re
from collections.abc import Iterator

from shirube._scanning import BREAKS, TextSpan, lazy, view_of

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
    rf"://[^{BREAKS}/:@\\]{{0,128}}+:(?!\d+[?#])([^{BREAKS}/\\]{{1,256}})@(?=[\w\[])"
)

_BEGIN = "-----BEGIN"
_PRIVATE_KEY = lazy(
    r"(?P<head>-----BEGIN[ A-Z0-9]{0,20} PRIVATE KEY(?: BLOCK)?-----)"
    r"(?:[^-]++|-(?!----))*+(?P<foot>-----END[ A-Z0-9]{0,40}-----)?"
)
_KEY_LINES = lazy(r"(?:(?:\s|\\[nr]|[\w-]{1,12}: [^\n]{0,80}\n)*+[A-Za-z0-9+/=]{16,})+")
_LONGEST_MARKER = 56


def strip_secrets(text: str) -> str:
    """`text` with each secret replaced, for what is stored without passing the guardrails."""
    pieces: list[str] = []
    done = 0
    for start, end, _ in sorted(find_secrets(view_of(text))):
        if start >= done:
            pieces += text[done:start], REDACTED
        done = max(done, end)
    return "".join(pieces) + text[done:]


def find_secrets(text: str, start: int = 0) -> Iterator[TextSpan]:
    """The secrets in `text[start:]`. Spans may overlap, and are in no order."""
    for token in _LONG_TOKEN.finditer(text, start):
        first, end = token.span()
        for found in _FORMAT.finditer(text, first, end):
            yield TextSpan(*found.span(), "secret")
        for found in _NAMED.finditer(text, max(0, first - _NAME_REACH), end):
            value = found.lastindex or 0
            if found.start(value) >= first and _RANDOM.match(found[value][:64]):
                yield TextSpan(*found.span(value), "secret")
    if "@" in text:
        for found in _URL_PASSWORD.finditer(text, start):
            if found[1] != REDACTED:
                yield TextSpan(*found.span(1), "secret")
    if _BEGIN in text:
        for key in _PRIVATE_KEY.finditer(text, start):
            # A key that was cut short ends with its last line. A header alone is only talk.
            last = key if key["foot"] else _KEY_LINES.match(text, key.end("head"), key.end())
            if last:
                yield TextSpan(key.start(), last.end(), "secret")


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
