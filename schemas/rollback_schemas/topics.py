"""Names of the Kafka topics."""

from dataclasses import dataclass

from rollback_schemas.vocabulary import Reversibility


@dataclass(frozen=True)
class Topics:
    prefix: str = "rollback"

    @property
    def events(self) -> str:
        return f"{self.prefix}.events"

    @property
    def confirmations(self) -> str:
        return f"{self.prefix}.confirmations"

    @property
    def human_compensation(self) -> str:
        return f"{self.prefix}.human-compensation"

    @property
    def dead_letter(self) -> str:
        return f"{self.prefix}.dead-letter"

    def commands(self, reversibility: str) -> str:
        return f"{self.prefix}.commands.{reversibility.replace('_', '-')}"

    @property
    def all(self) -> tuple[str, ...]:
        return (
            self.events,
            self.commands(Reversibility.FILE_STATE),
            self.commands(Reversibility.STATEFUL_EXTERNAL),
            self.confirmations,
            self.human_compensation,
            self.dead_letter,
        )
