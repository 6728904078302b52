"""Calls the callbacks that only observe, and so must never break what they observe."""

import logging
import traceback
from collections.abc import Callable, Sequence
from typing import Any

from shirube._concurrency import settle

log = logging.getLogger("shirube")

Callbacks = Sequence[Callable[..., Any]]


async def notify(observers: Callbacks, scrub: Callable[[str], str], *arguments: Any) -> None:
    for observer in observers:
        try:
            await settle(observer(*arguments))
        except Exception as error:
            log_failure("An observer raised, and the run goes on.", error, scrub)


def log_failure(what: str, error: Exception, scrub: Callable[[str], str]) -> None:
    # As text, so that it can be scrubbed. `exc_info` would log the exception as it is.
    log.error("%s\n%s", what, scrub("".join(traceback.format_exception(error))))
