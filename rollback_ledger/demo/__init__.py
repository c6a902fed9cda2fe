"""The experiment behind `rollback-ledger demo`. See docs/demo.md. None of this is public API."""
