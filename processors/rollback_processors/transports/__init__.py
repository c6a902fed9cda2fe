"""The ways to a log. Each implements `rollback_producers.ports.Log`, and is imported only when it is used."""
