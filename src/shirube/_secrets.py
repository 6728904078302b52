"""Takes secrets out of text that is about to be stored."""


def strip_secrets(text: str) -> str:
    from shirube.guardrails.credentials import REDACTED, find_secrets

    pieces, done = [], 0
    for start, end, _ in sorted(find_secrets(text)):
        if start >= done:
            pieces += text[done:start], REDACTED
        done = max(done, end)
    return "".join(pieces) + text[done:]
