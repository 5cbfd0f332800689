"""A login with librdkafka, as README.md describes."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from confluent_kafka import Consumer, Producer, TopicPartition


def round_trip(file: str) -> str:
    settings = dict(line.split("=", 1) for line in Path(file).read_text().splitlines())
    producer, consumer, reports = Producer(settings), Consumer({**settings, "group.id": "logins"}), []
    for value, pause in [("first", 2.5), (file, 0)]:
        producer.produce("logins", value, on_delivery=lambda error, message: reports.append((error, message.offset())))
        assert producer.flush(60) == 0 and not reports[-1][0], reports
        time.sleep(pause)
    consumer.assign([TopicPartition("logins", 0, reports[-1][1])])
    return consumer.poll(60).value().decode()


print(*ThreadPoolExecutor(len(sys.argv)).map(round_trip, sys.argv[1:]), sep="\n")
