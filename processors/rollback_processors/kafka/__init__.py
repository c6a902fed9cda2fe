"""The ledger on Kafka. `log` is what agents, workers and commands open; `processor` is the Faust app."""
