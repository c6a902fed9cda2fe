"""Says whether a shell command can have changed anything but the folder. What is not known to stay in it, may not."""

from rollback_ledger.connectors.workspace.commands.judging import Judgement, judge, led_outside

__all__ = ["Judgement", "judge", "led_outside"]
