"""Finds signed links, such as one to a return label.

Their credentials open one thing, for a while, and are meant for the user. Redacted, the link would
be dead. So the whole link becomes a placeholder, which the user sees in full.
"""

from collections.abc import Iterator

from shirube._scanning import BREAKS, Kind, TextSpan, lazy
from shirube._secrets import find_secrets

SIGNED_LINK = Kind("signed_link", "a link with a signature")

_URL = lazy(rf"https?://[^{BREAKS}<>`\\|]++")
_SIGNATURE = lazy(
    r"(?i)[?&;](?:(?:x-\w+-)?signature|sig|hmac)=[\w%+/=~.-]{8}|[?&;](?:token|jwt)=(?-i:eyJ)"
)
# The parameters in which the signing schemes of S3, Google Cloud, Azure and others put a secret.
_PART_OF_SIGNATURE = lazy(
    r"(?i)[?&;](?:x-\w+-(?:credential|security-token|signature)|awsaccesskeyid|signature|sig|hmac"
    r"|policy|token|jwt)=[^&]*"
)


def find_signed_links(view: str) -> Iterator[TextSpan]:
    """The signed links in `view`. One that holds any other secret, such as an API key, is not."""
    for url in _URL.finditer(view):
        link = _without_punctuation(url[0])
        if _SIGNATURE.search(link) and not any(find_secrets(_PART_OF_SIGNATURE.sub("", link))):
            yield TextSpan(url.start(), url.start() + len(link), SIGNED_LINK)


def _without_punctuation(url: str) -> str:
    """A file's name may have brackets and apostrophes, but in a query they end the link."""
    path, mark, query = url.partition("?")
    for closer in ")]}'":
        query = query.partition(closer)[0]
    return path + mark + query.rstrip(".,;:!?*")
