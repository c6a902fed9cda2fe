"""Stand-ins for Microsoft Graph and a shipping vendor, served over HTTP with state of their own."""

from rollback_ledger.demo.simulators.service import Simulators

__all__ = ["Simulators"]
