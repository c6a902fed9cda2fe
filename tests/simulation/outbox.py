"""How a Kafka-style processor relays what one run has to tell another: at least once, and in no fixed order."""

from functools import partial

_SECONDS_UNTIL_SENT_AGAIN = 1.0
_STUCK_SECONDS = 650
"""Longer than a parent waits for its child's answer."""


class Outbox:
    """It dies with its process. The next one finds the same messages as it folds the partition."""

    def __init__(self, topic, process):
        self.unsent = 0
        self._topic, self._process, self._faults = topic, process, topic.faults

    def add(self, message):
        if (message.subject, message.id) not in self._topic.relayed:
            self.unsent += 1
            self._process.start(partial(self._send, message))

    def _send(self, message):
        topic, faults, sleep = self._topic, self._faults, self._process.sleep
        if faults.strike("relays stuck"):
            topic.relays_stuck_until = topic.scheduler.now + _STUCK_SECONDS
        sleep(max(0, topic.relays_stuck_until - topic.scheduler.now))
        if faults.strike("relay overtaken"):
            sleep(topic.random.uniform(0.1, 15))
        while not topic.produce(message) or faults.strike("lost acknowledgement"):
            faults.note("relay sent again")
            sleep(_SECONDS_UNTIL_SENT_AGAIN)
        sleep(_SECONDS_UNTIL_SENT_AGAIN)  # The offset is committed later, so a crash until then repeats it.
        topic.relayed.add((message.subject, message.id))
        self.unsent -= 1
