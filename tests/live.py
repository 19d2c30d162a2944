"""Topics on the test server, and live jobs as processes of their own."""

import http.client
import json
import subprocess
import threading
import uuid
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
from confluent_kafka import Consumer, Producer, TopicPartition
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.commands import until
from benchmarks.jobs import Job
from fourier_beam.operators.sinks.encoding import batched
from fourier_beam.operators.sinks.pubsub import PubSubTopic, subscription_of
from fourier_beam.operators.sources import pubsub_client as client
from tests.helpers import COMMAND, Results


def lines(frame):
    return frame.to_json(orient="records", lines=True, date_format="iso").encode().splitlines()


class Topic(PubSubTopic):
    """With a subscription whose leases are short."""

    def __init__(self, deadline=2, **settings):
        super().__init__(f"projects/p/topics/t{uuid.uuid4().hex}", lambda _: False)
        self.subscription, self._subscriber = subscription_of(self.name), client.subscriber()
        self._client.create_topic(name=self.name)
        self._subscriber.create_subscription(
            {"name": self.subscription, "topic": self.name, "ack_deadline_seconds": deadline}
            | settings
        )
        self._deadline = deadline
        self.received = []

    def send(self, frame, rows=1):
        self.publish(batched(lines(frame), rows)[0])

    def _lease_some(self):
        request = {
            "subscription": self.subscription,
            "max_messages": 1000,
            "return_immediately": True,
        }
        return self._subscriber.pull(request).received_messages

    def pull(self):
        """Every message so far."""
        while deliveries := self._lease_some():
            ids = [delivery.ack_id for delivery in deliveries]
            self._subscriber.acknowledge(subscription=self.subscription, ack_ids=ids)
            self.received += [delivery.message for delivery in deliveries]
        return self.received

    def outlast_leases(self):
        """Wait until the broker has ended every lease of a job that can no longer extend them.

        A longer lease is taken now, on a topic of its own. It has ended when its message comes
        again, and then so have the job's.
        """
        witness = Topic(self._deadline + 1)
        witness.publish([b"leased"])
        until(witness._lease_some)
        until(witness._lease_some)

    def rows(self):
        return [json.loads(line) for sent in self.pull() for line in sent.data.splitlines()]


class Partitions:
    """A topic of Kafka."""

    def __init__(self, kafka, count=3, name=None, config=None):
        self._attach(kafka, kafka.topic(count, name, config).name, count)

    @classmethod
    def on_cluster(cls, cluster, replicas):
        topic = cls.__new__(cls)
        topic._attach(cluster, cluster.topic(replicas), len(replicas))
        return topic

    def _attach(self, kafka, name, count):
        self.subscription = self.name = name
        self.topic = name.rpartition("/")[2]
        self.count = count
        self.settings = kafka.client_settings
        self._producer = Producer(self.settings)

    def publish(self, values, **options):
        """`options` are those of `Producer.produce`."""
        for value in values:
            self._producer.produce(self.topic, value, **options)
        assert not self._producer.flush(60)

    def send(self, frame, partitions=None):
        """`partitions` has one for each row. By default they take turns."""
        places = np.arange(len(frame)) % self.count if partitions is None else partitions
        for line, place in zip(lines(frame), np.broadcast_to(places, len(frame)), strict=True):
            self._producer.produce(self.topic, line, partition=int(place))
        assert not self._producer.flush(60)

    def _consumer(self):
        own = [TopicPartition(self.topic, number, 0) for number in range(self.count)]
        return closing(
            Consumer(self.settings | {"group.id": "fourier-beam", "enable.auto.commit": False})
        ), own

    def rows(self):
        opened, own = self._consumer()
        with opened as consumer:
            consumer.assign(own)
            found, count = [], sum(consumer.get_watermark_offsets(one)[1] for one in own)
            while len(found) < count:
                found += consumer.consume(count - len(found), 1)
            consumer.unassign()
        return [json.loads(line) for sent in found for line in sent.value().splitlines()]

    def ends(self):
        opened, own = self._consumer()
        with opened as consumer:
            return [consumer.get_watermark_offsets(one)[1] for one in own]

    def committed(self):
        opened, own = self._consumer()
        with opened as consumer:
            return sum(max(one.offset, 0) for one in consumer.committed(own))


class LiveJob(Job, Results):
    """`fourier-beam run` with just these flags, and what it writes."""

    def __init__(self, folder, flags, port, log):
        words = ["run", *map(str, flags)]
        super().__init__(folder, words, port, module="fourier_beam", log=log, cwd=Path.cwd())

    @property
    def labels(self):
        return pd.read_parquet(self.folder / "labels").sort_values("id", ignore_index=True)


def fetch(port, path, body=None, headers=None):
    """The status and the text."""
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
        data = body if body is None or isinstance(body, bytes) else json.dumps(body)
        connection.request("GET" if body is None else "POST", path, data, headers or {})
        return (response := connection.getresponse()).status, response.read().decode()


def samples(port, name):
    families = text_string_to_metric_families(fetch(port, "/metrics")[1])
    return [one for family in families for one in family.samples if one.name == name]


def metric(port, name, **labels):
    """The sum of the series that have these labels."""
    return sum(one.value for one in samples(port, name) if labels.items() <= one.labels.items())


class Server:
    """`fourier-beam serve` on a free port. `log` has the lines that it has written since."""

    def __init__(self, checkpoint, *flags, program=COMMAND):
        command = [*program, "serve", "--checkpoint", str(checkpoint), *flags, "--port=0"]
        self.process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        self.first_line = self.process.stderr.readline()
        self.port = int(self.first_line.split()[-1])
        self.log = []
        self._reader = threading.Thread(target=self._read_log, daemon=True)
        self._reader.start()

    def _read_log(self):
        with self.process.stderr as lines:
            for line in lines:
                self.log.append(line)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.wait()
        assert not self.said("Traceback"), "".join(self.log)

    def wait(self):
        """Its exit status, once its workers have ended too."""
        self._reader.join(120)
        assert not self._reader.is_alive(), "the server does not end"
        return self.process.wait()

    def said(self, words):
        return [line for line in self.log if words in line]

    def ask(self, path, body=None, headers=None):
        status, text = fetch(self.port, path, body, headers)
        return status, json.loads(text)

    def metric(self, name, **labels):
        return metric(self.port, name, **labels)
