import sys
import typing
from dataclasses import dataclass
from typing import Annotated

import pytest
from pydantic import Field

from shirube import ConfigError, tool


@pytest.mark.parametrize(
    ("docstring", "rest"),
    [
        ("Args:\n    order: Which\n        one.\n\nAsk first.", "Ask first."),
        ("Args:\n    order (str): Which one.\n\nNotes:\n    Ask first.", "Notes:\n    Ask first."),
        (
            "Args:\n    order: Which one.\nReturns:\n    order: Its id.",
            "Returns:\n    order: Its id.",
        ),
        (
            "Parameters\n----------\norder : str\n    Which one.\n\nNotes\n-----\nAsk first.",
            "Notes\n-----\nAsk first.",
        ),
        (":param str order: Which one.\n\nAsk first.", "Ask first."),
    ],
)
def test_the_model_reads_all_of_a_docstring(docstring, rest):
    def refund(order: str): ...

    refund.__doc__ = f"Refund.\n\n{docstring}"
    made = tool(refund)
    assert made.description == f"Refund.\n\n{rest}"
    assert made.parameters["properties"]["order"]["description"].split()[:2] == ["Which", "one."]


def test_text_in_annotated_describes_a_parameter():
    @tool
    def find(
        city: Annotated[str, "In English."],
        day: Annotated[str, "ISO 8601."] | None = None,
        limit: Annotated[int, Field(description="How many.", ge=1), "Keep it low."] = 1,
    ): ...

    described = [each["description"] for each in find.parameters["properties"].values()]
    assert described == ["In English.", "ISO 8601.", "How many. Keep it low."]


def test_a_callable_object_is_described_by_its_class_too():
    class Refund:
        """Refund an order."""

        def __call__(self, order: str):
            """Ask first."""

    @dataclass
    class Bare:
        key: str = "private"

        def __call__(self): ...

    assert tool(Refund()).description == "Refund an order.\n\nAsk first."
    assert tool(Bare()).description == ""


def test_a_typed_dict_from_typing_works_or_the_error_names_the_import():
    class Line(typing.TypedDict):
        item: str

    def order(lines: list[Line]): ...

    if sys.version_info >= (3, 12):
        assert tool(order).parameters["$defs"]["Line"]["required"] == ["item"]
    else:
        with pytest.raises(ConfigError, match="from typing_extensions import TypedDict"):
            tool(order)
