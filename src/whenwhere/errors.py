"""The error that every mistake of a user becomes."""

from collections.abc import Iterable
from difflib import get_close_matches


class WhenwhereError(Exception):
    """A mistake in the input or the call. The message names the cause and the way out."""


def unknown(kind: str, name: object, choices: Iterable[str]) -> WhenwhereError:
    """The error for a name that is not among `choices`, with the likeliest one suggested."""
    choices = list(choices)
    close = get_close_matches(str(name).lower(), choices, n=1)
    suggestion = f" Did you mean {close[0]!r}?" if close else ""
    listing = f" Choose from: {', '.join(choices)}." if choices else " There are none."
    return WhenwhereError(f"Unknown {kind} {name!r}.{suggestion}{listing}")
