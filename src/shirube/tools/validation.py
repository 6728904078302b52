"""Says what is wrong with a model's JSON, briefly and without repeating any value."""

from pydantic import ValidationError

_MOST_PROBLEMS = 10


def describe_invalid(error: Exception) -> str:
    if not isinstance(error, ValidationError):
        return str(error)
    problems = error.errors(include_url=False, include_input=False)[:_MOST_PROBLEMS]
    return "; ".join(
        f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}".removeprefix(": ")
        for problem in problems
    )
