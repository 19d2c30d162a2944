"""The names of subscriptions and topics."""

import re

from fourier_beam.models.errors import UsageError

# The attribute from which Dataflow takes a message's event time, in milliseconds since 1970.
TIME_ATTRIBUTE = "event_time"

_NAME = re.compile(r"projects/[^/\s]+/(subscriptions|topics)/[^/\s]+")


def is_subscription(paths: tuple[str, ...], flag: str) -> bool:
    """Whether the values of a flag are one subscription, and not files."""
    if not (kinds := [match[1] for path in paths if (match := _NAME.fullmatch(path))]):
        return False
    if kinds[0] == "topics" or len(paths) > 1:
        raise UsageError(f"{flag} takes files, or one projects/PROJECT/subscriptions/NAME")
    return True


def check_topic(name: str, flag: str) -> None:
    if not (match := _NAME.fullmatch(name)) or match[1] != "topics":
        raise UsageError(f"{flag}: {name!r} is not a topic; write projects/PROJECT/topics/NAME")


def subscription_of(topic: str) -> str:
    """The one of the same name."""
    return topic.replace("/topics/", "/subscriptions/", 1)
