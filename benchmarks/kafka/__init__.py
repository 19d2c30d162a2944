"""A real Kafka broker on loopback, fetched once into the cache folder. Needs Java and Maven."""

import subprocess
import uuid
import zlib
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, Self

from confluent_kafka import Consumer, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic
from filelock import FileLock

from benchmarks.broker import CACHE, free_port, serving
from benchmarks.commands import until
from fourier_beam.operators.sinks.kafka import KafkaTopic
from fourier_beam.operators.sources.kafka_client import patiently

USER, PASSWORD = "ann", "s3cret-of-ann"  # For the port that asks for a login.
_POM = Path(__file__).with_name("pom.xml")
_JAVA = ["java", "-Xmx512m", "-XX:+UseSerialGC"]


def _jars() -> str:
    folder = CACHE / f"kafka-{zlib.crc32(_POM.read_bytes()):x}"
    with FileLock(f"{folder}.lock"):
        if not (folder / "fetched").exists():
            goal = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
            fetch = ["mvn", "-q", "-B", "-f", str(_POM), goal, f"-DoutputDirectory={folder}"]
            subprocess.run(fetch, check=True)
            (folder / "fetched").touch()
    return f"{folder}/*"


class Kafka(ExitStack):
    """One node with both roles. It keeps its messages in `folder`, also when it is killed."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.port, self.login_port, controller = free_port(), free_port(), free_port()
        self._folder, self._settings = folder, folder / "server.properties"
        ports = {
            "PLAINTEXT": self.port,
            "SASL_PLAINTEXT": self.login_port,
            "CONTROLLER": controller,
        }
        listeners = ",".join(f"{name}://127.0.0.1:{port}" for name, port in ports.items())
        protocols = "PLAINTEXT:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT"
        login = "org.apache.kafka.common.security.plain.PlainLoginModule required"
        login += f' user_{USER}="{PASSWORD}";'
        settings = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@127.0.0.1:{controller}",
            "controller.listener.names": "CONTROLLER",
            "listeners": listeners,
            "advertised.listeners": listeners,
            "listener.security.protocol.map": protocols,
            "sasl.enabled.mechanisms": "PLAIN",
            "listener.name.sasl_plaintext.plain.sasl.jaas.config": login,
            "log.dirs": folder / "messages",
            "num.partitions": 3,
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
            "log.cleaner.dedupe.buffer.size": 4 << 20,
            "log.index.size.max.bytes": 1 << 20,
            "broker.session.timeout.ms": 3000,
            "broker.heartbeat.interval.ms": 500,
        }
        folder.mkdir(parents=True, exist_ok=True)
        self._settings.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        address = f"127.0.0.1:{self.port}"
        self.client_settings: dict[str, Any] = {"bootstrap.servers": address, "log_level": 0}
        self.admin = AdminClient(self.client_settings)

    def __enter__(self) -> Self:
        prepare = ["kafka.tools.StorageTool", "format", "-t", "A" * 21 + "Q", "-c", self._settings]
        subprocess.run(
            [*_JAVA, "-cp", _jars(), *map(str, prepare)], check=True, capture_output=True
        )
        self.start()
        return self

    def start(self) -> None:
        command = [*_JAVA, "-cp", _jars(), "kafka.Kafka", str(self._settings)]
        self.enter_context(serving(command, self.port, self._folder / "log"))
        self.admin.list_topics(timeout=120)
        until(self._keeps_offsets)

    def _keeps_offsets(self) -> bool:
        """The topic of offsets is made or loaded at the first such request, which then may fail."""
        with closing(Consumer(self.client_settings | {"group.id": "any"})) as consumer:
            try:
                consumer.committed([TopicPartition("any", 0)], timeout=10)
            except KafkaException:
                return False
        return True

    def kill(self) -> None:
        self.close()

    def topic(self, partitions: int = 3, name: str | None = None) -> KafkaTopic:
        name = name or f"t{uuid.uuid4().hex}"
        self.admin.create_topics([NewTopic(name, partitions)])[name].result()
        topic = KafkaTopic(f"kafka://127.0.0.1:{self.port}/{name}", lambda waited: waited < 120)
        patiently(topic.require, 60)
        return topic
