"""The one exception that a user's mistake raises, and the log that warns of a likely one."""

import difflib
import logging
from collections.abc import Iterable

log = logging.getLogger("fourier_beam")

# A message lists so many choices at most, and so many characters of each.
_MOST_CHOICES = 20
_MOST_CHARACTERS = 40


class UsageError(ValueError):
    """A mistake in the settings or the input. Its message names the cause and the remedy.

    >>> from fourier_beam import Spec
    >>> try:
    ...     Spec(time="ts", target="y", period="1d", micro_batch="7h")
    ... except UsageError as error:
    ...     print(error)
    --micro-batch must divide the shortest --period, as 15m divides 1d
    """


class NoCredentialsError(UsageError):
    """This machine has no credentials for a service. A cluster's workers may have their own."""


def nearest(name: str, known: Iterable[str]) -> str:
    """The end of a message about a name that is not among `known`."""
    choices = list(known)
    if close := difflib.get_close_matches(name, choices, n=1):
        return f"did you mean {close[0]!r}?"
    shown = [repr(choice[:_MOST_CHARACTERS]) for choice in choices[:_MOST_CHOICES]]
    if len(choices) > _MOST_CHOICES:
        shown.append("...")
    return f"choose from {', '.join(shown)}"
