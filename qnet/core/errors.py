"""qnet's exceptions, and helpers that format their messages."""

from collections.abc import Iterable
from difflib import get_close_matches
from itertools import islice


class InputError(ValueError):
    """Bad input (exit status 2). The message names the location, the cause and the remedy."""


class EquationError(InputError):
    """An algorithm's or optimizer's equations cannot be compiled."""


class RunError(RuntimeError):
    """A run that started and cannot continue (exit status 1)."""


class AgentDivergedError(ArithmeticError):
    """An agent's values have diverged. The loop, which knows the iteration, formats the message."""

    def __init__(self, agent: int, symptom: str = "its values are too large, or NaN") -> None:
        self.agent, self.symptom = agent, symptom


def format_error(error: BaseException) -> str:
    """The message and the notes, on one line."""
    return ". ".join([str(error), *getattr(error, "__notes__", ())])


def format_suggestion(word: str, choices: Iterable[str]) -> str:
    """The remedy for an unknown name: the nearest choice, or else all of them."""
    choices = sorted(choices)
    matches = get_close_matches(word.lower(), choices, n=1)
    return f"did you mean '{matches[0]}'?" if matches else f"choose from {format_list(choices, 30)}"


def format_list(items: Iterable[object], max_count: int = 8) -> str:
    """The first `max_count` items, comma-separated, so that a message stays short."""
    first = [str(item) for item in islice(items, max_count + 1)]
    return ", ".join(first[:max_count]) + (", …" if len(first) > max_count else "")
