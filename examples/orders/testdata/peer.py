"""Sends ten orders with confluent-kafka, then prints the topic's first twenty records as JSON."""
import json
import sys
from datetime import datetime, timezone

from confluent_kafka import Consumer, KafkaException, Producer

brokers, topic = sys.argv[1:]

producer = Producer({"bootstrap.servers": brokers})
for n in range(1, 11):
    order = {"id": f"order-{n}", "customer": "Zoë", "amount": n + 0.25, "time": datetime.now(timezone.utc).isoformat()}
    producer.produce(topic, key=order["id"], value=json.dumps(order))
assert producer.flush(60) == 0

consumer = Consumer({"bootstrap.servers": brokers, "group.id": topic + "-python", "auto.offset.reset": "earliest"})
consumer.subscribe([topic])
records = []
for m in consumer.consume(20, timeout=60):
    if m.error():
        raise KafkaException(m.error())
    records.append({"key": m.key().decode(), "partition": m.partition(), "order": json.loads(m.value())})
consumer.close()
json.dump(records, sys.stdout)
