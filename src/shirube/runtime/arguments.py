"""Checks of a prompt and its metadata, whether they start a run or go to a conversation."""

import json
from collections.abc import Mapping
from typing import Any

from shirube._documents import checked_part
from shirube.errors import ConfigError
from shirube.messages import Content, Document, Image
from shirube.runtime.records import metadata_json


def check_metadata(metadata: object) -> None:
    if not isinstance(metadata, Mapping):
        raise ConfigError("metadata must be a dict.")
    try:
        json.loads(metadata_json(metadata))
    except ValueError as error:
        raise ConfigError(
            f"metadata cannot be JSON ({error}). Pass such values as deps=."
        ) from None


def check_prompt(prompt: Any) -> Content:
    if isinstance(prompt, str) and prompt and not prompt.isspace():
        return prompt
    parts = list(prompt) if isinstance(prompt, list | tuple) else [prompt]
    if not all(isinstance(part, str | Image | Document) for part in parts):
        odd = next(part for part in parts if not isinstance(part, str | Image | Document))
        raise ConfigError(
            f"A prompt is text, or a list of text, Image and Document, not {type(odd).__name__}. "
            "Earlier messages go in history=."
        )
    if all(isinstance(part, str) and not part.strip() for part in parts):
        raise ConfigError("The prompt is empty.")
    if any(not isinstance(part, str) and not (part.data or part.url) for part in parts):
        raise ConfigError("An Image or Document in the prompt has neither data nor a url.")
    if any(not isinstance(part, str) and not isinstance(part.data, bytes) for part in parts):
        raise ConfigError("An Image or Document takes bytes. For a file, use from_path(path).")
    return [checked_part(part) for part in parts]
