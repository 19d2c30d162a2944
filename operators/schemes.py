"""The brokers, by the form of their names. Any other name is that of files."""

import pkgutil
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from fourier_beam.models.errors import UsageError
from fourier_beam.operators.sinks.topic import Topic
from fourier_beam.operators.sources.live.partitions import PartitionWatermark
from fourier_beam.operators.sources.live.source import Start
from fourier_beam.operators.sources.live.subscription import Subscription
from fourier_beam.operators.sources.live.watermark import EventTime, Timing, Watermark
from fourier_beam.operators.spec import Spec


class Broker(NamedTuple):
    """`source` names a `Subscription` class and `sink` a `Topic` class, imported on first use.

    A broker that `has_offsets` keeps its messages in order, in partitions. Each of its pulls has
    `places`, and a job finds its place there by its own checkpoint.
    """

    subscription: str
    topic: str
    source: str
    sink: str
    has_offsets: bool = False


# In a name, each word in capitals stands for any text without a slash or an @.
BROKERS = [
    Broker(
        "projects/PROJECT/subscriptions/NAME",
        "projects/PROJECT/topics/NAME",
        "sources.pubsub:PubSubSubscription",
        "sinks.pubsub:PubSubTopic",
    ),
    Broker(
        "kafka://HOST:PORT/TOPIC",
        "kafka://HOST:PORT/TOPIC",
        "sources.kafka:KafkaSubscription",
        "sinks.kafka:KafkaTopic",
        has_offsets=True,
    ),
]


def _fits(form: str, name: str) -> bool:
    fits = bool(re.fullmatch(re.sub("[A-Z]+", r"[^/@\\s]+", re.escape(form)), name))
    scheme, is_url, _ = form.partition("://")
    if is_url and name.lower().startswith(f"{scheme}:") and not fits:
        # The name is not repeated, since it may hold a password.
        raise UsageError(f"write a topic as {form}; a login goes in --{scheme}-config")
    return fits


def has_offsets(name: str) -> bool:
    return any(broker.has_offsets and _fits(broker.topic, name) for broker in BROKERS)


def is_subscription(paths: Sequence[str], flag: str) -> bool:
    """Whether the values of a flag are one subscription, and not files."""
    for broker in BROKERS:
        if len(paths) == 1 and _fits(broker.subscription, paths[0]):
            return True
        if any(_fits(form, path) for form in (broker.subscription, broker.topic) for path in paths):
            raise UsageError(f"{flag} takes files, or one {broker.subscription}")
    return False


def check_topic(name: str, flag: str) -> None:
    if not any(_fits(broker.topic, name) for broker in BROKERS):
        forms = " or ".join(broker.topic for broker in BROKERS)
        raise UsageError(f"{flag}: {name!r} is not a topic; write {forms}")


def open_subscription(name: str, leased: bool, config: str = "") -> Subscription:
    broker = next(broker for broker in BROKERS if _fits(broker.subscription, name))
    return _imported(broker.source)(name, leased, config)


def follow(subscription: Subscription, spec: Spec, timing: Timing, start: Start) -> EventTime:
    """Set a subscription at its start, and return what will tell its time."""
    subscription.seek(start.offsets)
    if has_offsets(subscription.name):
        return PartitionWatermark(spec, timing, start.newest, start.past, start.offsets)
    return Watermark(spec, timing, start.newest, start.past)


def open_topic(name: str, patient: Callable[[float], bool], config: str = "") -> Topic:
    broker = next(broker for broker in BROKERS if _fits(broker.topic, name))
    return _imported(broker.sink)(name, patient, config)


def _imported(name: str) -> Any:
    try:
        return pkgutil.resolve_name(f"{__package__}.{name}")
    except ModuleNotFoundError as error:
        extra = re.split("[.:]", name)[1]
        raise UsageError(f"{error.name} is missing; install fourier-beam[{extra}]") from None
