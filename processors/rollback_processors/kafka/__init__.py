"""The ledger on Kafka. `backend` is what agents, workers and commands open; `processor` is the Faust app."""
