"""Reaching a Kafka cluster, and writing to it."""
