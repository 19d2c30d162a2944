"""Reading every partition of a Kafka topic, from the offsets of a checkpoint.

The job assigns itself the partitions, and joins no group. It commits offsets to one only so that
lag monitors can follow it, and never reads them back.
"""

import threading
import time
from collections import deque
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import OffsetSpec

from fourier_beam.models.cycles.durations import SECOND
from fourier_beam.models.errors import UsageError, log
from fourier_beam.operators.events.messages import Message
from fourier_beam.operators.sources.kafka_client import Connection, MissingTopicError, patiently
from fourier_beam.operators.sources.live.subscription import (
    MOST_MESSAGES,
    PULL_BYTES,
    Lease,
    Places,
    Pull,
)

_DEFAULTS = {
    "group.id": "fourier-beam",
    "fetch.wait.max.ms": 50,
    "fetch.queue.backoff.ms": 10,
    "queued.max.messages.kbytes": 32 << 10,
    "socket.timeout.ms": 10_000,
}
_FIXED = {
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "enable.partition.eof": True,
    "allow.auto.create.topics": False,
    "auto.offset.reset": "error",
}
_PACE_SECONDS, _ASK_SECONDS, _ANSWER_SECONDS, _CLOSE_SECONDS = 0.05, 0.5, 3.0, 5.0
_MISSING_SECONDS = 10.0
_REFUSALS = {KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError._NOT_IMPLEMENTED}


class KafkaSubscription:
    """A partition's name has its topic's id, so offsets never apply to a topic made anew."""

    settled = True

    def __init__(self, name: str, _: bool, config: str = "") -> None:
        self.name, self._connection = name, Connection(name, config)
        self._topic = self._connection.topic
        self._id = str(self._connection.describe().topic_id)
        self._stored: Mapping[str, int] = {}
        self._consumer: Any = None
        self._in_use, self._closed = threading.Lock(), False
        self._positions: dict[int, int] = {}
        self._leases: deque[tuple[Lease, dict[int, int]]] = deque()
        self._wanted_paused: Collection[str] = ()
        self._paused: set[int] = set()
        self._size, self._listened, self._asked_at = 50, 0.0, 0.0
        self._failing, self._missing_since = False, np.inf

    def seek(self, offsets: Mapping[str, int]) -> None:
        if self._consumer:  # It began at the start, and the driver skips what it has had.
            return
        own = {name: at for name, at in offsets.items() if name.startswith(f"{self._topic}/")}
        self._stored = {name: at for name, at in own.items() if f"/{self._id}/" in name}
        if own and not self._stored:
            log.warning("%s was made anew, so it is read from its start", self.name)
        patiently(lambda: self._starts(self._ends()), _ANSWER_SECONDS)

    def pause(self, partitions: Collection[str]) -> None:
        self._wanted_paused = partitions

    def pull(self) -> Pull | None:
        with self._in_use:
            return None if self._closed else self._pull()

    def close(self) -> None:
        """A broker that does not answer is not waited for: Kubernetes gives a job 30 s to stop."""
        self._closed = True
        (closing := threading.Thread(target=self._close, daemon=True)).start()
        closing.join(_CLOSE_SECONDS)

    def _pull(self) -> Pull | None:
        self._consumer = self._consumer or self._connection.client(Consumer, _DEFAULTS, _FIXED)
        ends = None
        if self._failing or time.monotonic() - self._asked_at > _ASK_SECONDS:
            if (ends := self._look()) is None:
                return None
            self._commit(asynchronous=True)
        self._keep_pace()
        now, messages, partitions, offsets = int(time.time() * SECOND), [], [], []
        names = {number: self._name(number) for number in self._positions}
        for sent in self._consumer.consume(self._size, _PACE_SECONDS):
            if sent.error():
                self._note(sent)
                continue
            number, offset, stamp = sent.partition(), sent.offset(), sent.timestamp()[1]
            if offset >= self._positions[number]:
                published = stamp * 1000 if 0 < stamp < 2**48 else now
                messages.append(Message(f"{number}/{offset}", sent.value() or b"", published))
                partitions.append(names[number])
                offsets.append(offset)
                self._positions[number] = offset + 1
        lease = Lease()
        if messages:
            size = sum(len(message.data) for message in messages)
            self._size = min(max(PULL_BYTES * len(messages) // (size + 1), 1), MOST_MESSAGES)
            self._leases.append((lease, dict(self._positions)))
        places = Places(partitions, np.array(offsets), self._named(self._positions), ends)
        return Pull(messages, lease, now, self._listened, 0.0, places)

    def _close(self) -> None:
        with self._in_use:
            if self._consumer:
                self._commit(asynchronous=False)
                self._consumer.close()
                self._consumer = None

    def _name(self, number: int) -> str:
        return f"{self._topic}/{self._id}/{number}"

    def _named(self, offsets: dict[int, int]) -> dict[str, int]:
        return {self._name(number): offset for number, offset in offsets.items()}

    def _look(self) -> dict[str, int] | None:
        """Find any new partition, and where each ends. None while the broker does not answer."""
        try:
            ends = self._ends()
            new = {n: end for n, end in ends.items() if n not in self._positions}
            starts = self._starts(new) if new else {}
        except (ConnectionError, MissingTopicError) as error:
            if isinstance(error, MissingTopicError):
                self._missing_since = min(self._missing_since, time.monotonic())
                if time.monotonic() - self._missing_since > _MISSING_SECONDS:
                    raise
            elif not self._failing:
                log.warning("%s does not answer, retrying: %s", self.name, error)
            self._failing = True
            time.sleep(_ASK_SECONDS)
            return None
        if starts:
            self._consumer.incremental_assign(self._partitions(starts))
            self._positions |= starts
        if self._failing:
            log.warning("%s answers again", self.name)
        elif self._asked_at:
            self._listened += min(time.monotonic() - self._asked_at, 2 * _ASK_SECONDS)
        self._failing, self._missing_since, self._asked_at = False, np.inf, time.monotonic()
        return self._named(ends)

    def _ends(self) -> dict[int, int]:
        found = self._connection.describe(_ANSWER_SECONDS)
        if str(found.topic_id) != self._id:
            raise UsageError(f"{self.name} was deleted and made anew; --resume reads the new one")
        return self._offsets([partition.id for partition in found.partitions], OffsetSpec.latest())

    def _offsets(self, numbers: Collection[int], which: Any) -> dict[int, int]:
        asked = {TopicPartition(self._topic, number): which for number in numbers}
        answers = self._connection.admin.list_offsets(asked, request_timeout=_ANSWER_SECONDS)
        found = {own.partition: self._connection.result(one).offset for own, one in answers.items()}
        if min(found.values()) < 0:
            raise self._connection.silence()
        return found

    def _starts(self, ends: dict[int, int]) -> dict[int, int]:
        """Where to read these partitions from. One that is new to a running job starts at zero."""
        starts, is_new_run = {}, not (self._stored or self._positions)
        for number, first in self._offsets(ends, OffsetSpec.earliest()).items():
            wanted = self._stored.get(self._name(number), first if is_new_run else 0)
            starts[number] = wanted = self._positions.get(number, wanted)
            if first <= wanted <= ends[number]:
                continue
            loss = f"retention has removed offsets {wanted:,} to {first - 1:,}, which were not read"
            if wanted > first:
                raise UsageError(
                    f"{self.name}, partition {number}: it ends at offset {ends[number]:,}, but the "
                    f"job has read {wanted:,}; go back to an earlier checkpoint with --init-from"
                )
            if self._connection.properties.get("auto.offset.reset") != "earliest":
                raise UsageError(
                    f"{self.name}, partition {number}: {loss}; to go on without them, put "
                    "auto.offset.reset=earliest in --kafka-config"
                )
            log.warning("%s, partition %d: %s", self.name, number, loss)
            self._stored = {**self._stored, self._name(number): first}
            starts[number] = first
        return starts

    def _note(self, sent: Any) -> None:
        """An error in a message's place. The client mends most by itself."""
        code, number = sent.error().code(), sent.partition()
        if code == KafkaError._PARTITION_EOF:  # Transactions and compaction leave offsets unused.
            self._positions[number] = max(self._positions[number], sent.offset())
        elif code == KafkaError._AUTO_OFFSET_RESET:
            self._consumer.incremental_unassign([TopicPartition(self._topic, number)])
            starts = patiently(lambda: self._starts({number: self._ends()[number]}), 60)
            self._consumer.incremental_assign(self._partitions(starts))
            self._positions |= starts
        elif code in _REFUSALS or sent.error().fatal():
            with self._connection.explained():
                raise KafkaException(sent.error())

    def _keep_pace(self) -> None:
        paused = {number for number in self._positions if self._name(number) in self._wanted_paused}
        for call, numbers in (
            (self._consumer.pause, paused - self._paused),
            (self._consumer.resume, self._paused - paused),
        ):
            if numbers:
                call([TopicPartition(self._topic, number) for number in numbers])
        self._paused = paused

    def _partitions(self, offsets: dict[int, int]) -> list[TopicPartition]:
        return [TopicPartition(self._topic, number, at) for number, at in offsets.items()]

    def _commit(self, asynchronous: bool) -> None:
        offsets, now = None, time.monotonic()
        while self._leases and (self._leases[0][0].done or self._leases[0][0].until < now):
            lease, own = self._leases.popleft()
            offsets = own if lease.done else offsets
        if offsets:
            with suppress(KafkaException):  # Only monitors read them.
                self._consumer.commit(offsets=self._partitions(offsets), asynchronous=asynchronous)
