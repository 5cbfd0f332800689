"""usage: python.py confluent-kafka|kafka-python HOST:PORT,... TOPIC"""

import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache

library, servers, topic = sys.argv[1:]


class Confluent:
    def __init__(self):
        import confluent_kafka

        self.library = confluent_kafka

    @cache
    def producer(self, codec):
        settings = {"compression.type": codec, "enable.idempotence": True, "linger.ms": 50}
        return self.library.Producer({"bootstrap.servers": servers, **settings})

    def produce(self, codec, values):
        outcomes = []
        for value in values:
            self.producer(codec).produce(topic, value, value, on_delivery=lambda error, _: outcomes.append(error))
        self.producer(codec).flush()
        assert outcomes == [None] * len(values), outcomes

    def consume(self, is_over):
        settings = {"group.id": topic, "auto.offset.reset": "earliest", "auto.commit.interval.ms": 200}
        consumer = self.library.Consumer({"bootstrap.servers": servers, **settings})
        consumer.subscribe([topic])
        while not is_over():
            if (message := consumer.poll(0.1)) is not None:
                assert not message.error(), message.error()
                print(message.value().decode(), flush=True)
        consumer.close()


class KafkaPython:
    def __init__(self):
        import kafka

        self.library = kafka

    @cache
    def producer(self, codec):
        codec = None if codec == "none" else codec
        return self.library.KafkaProducer(bootstrap_servers=servers.split(","), compression_type=codec, linger_ms=50)

    def produce(self, codec, values):
        for sent in [self.producer(codec).send(topic, value, value) for value in values]:
            sent.get()

    def consume(self, is_over):
        settings = {"group_id": topic, "auto_offset_reset": "earliest", "auto_commit_interval_ms": 200}
        consumer = self.library.KafkaConsumer(topic, bootstrap_servers=servers.split(","), **settings)
        while not is_over():
            for records in consumer.poll(100).values():
                print(*(record.value.decode() for record in records), sep="\n", flush=True)
        consumer.close()


def produce_input():
    for line in sys.stdin.buffer:
        codec, *values = line.split()
        client.produce(codec.decode(), values)


client = {"confluent-kafka": Confluent, "kafka-python": KafkaPython}[library]()
producing = ThreadPoolExecutor().submit(produce_input)
client.consume(producing.done)
producing.result()
