# These need the rules in recording.yml.
groups:
  - name: rollback-ledger-alerts
    rules:
      - alert: RollbackLedgerCaseOverdue
        expr: sum by (ledger) (ledger:rollback_ledger_overdue_cases:current) > 0
        labels:
          severity: warning
        annotations:
          summary: "Cases past their due time: {{ $value }}."
          what_to_do: >-
            Run `rollback-ledger cases list --overdue`. Claim each case, follow its next steps, and resolve or waive
            it. Take over from someone who is away with `cases release --force`.

      - alert: RollbackLedgerVerdictRetracted
        # The open case covers a retraction that happened while nothing was being scraped.
        expr: >
          sum by (ledger) (ledger:rollback_ledger_retractions:increase1h) > 0
          or sum by (ledger) (ledger:rollback_ledger_open_cases:current{reason="drifted"}) > 0
        labels:
          severity: critical
        annotations:
          summary: A step that was reported as reversed turned out not to be.
          what_to_do: >-
            Run `rollback-ledger cases list --reason drifted` and `rollback-ledger catalog audit`. Tell whoever relied
            on the report, and find what brought the effect back. If the system was only slow, raise the action's
            `settle`.

      - alert: RollbackLedgerProcessorStalled
        expr: max by (ledger) (ledger:rollback_ledger_seconds_since_progress:min) > 120
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: Work is waiting and the processor has made no progress for over two minutes.
          what_to_do: >-
            Nothing is being rolled back, and nothing is lost. On Kafka, run `rollback-ledger doctor`, read the
            processor's log and restart it. On SQLite, start `rollback-ledger worker`, and check for a full disk or a
            stopped process that holds the file's lock.

      - alert: RollbackLedgerProcessorMissing
        expr: >
          group by (ledger) (last_over_time(rollback_ledger_caught_up[1d]))
            unless group by (ledger) (rollback_ledger_last_progress_timestamp_seconds)
          or absent(last_over_time(rollback_ledger_caught_up[1d]))
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: No process reports the processor's progress.
          what_to_do: >-
            Start the processor (on SQLite, a worker) with --metrics-port. If it is running, look for the failing
            scrape on Prometheus's targets page. The other alerts may be blind until then.

      - alert: RollbackLedgerUnconfirmedShareRising
        # Three verdicts or more, so that one slow reversal of a rare action wakes nobody.
        expr: >
          ledger:rollback_ledger_unconfirmed_share:ratio1h > 0.2
          and sum by (ledger, action) (ledger:rollback_ledger_verdicts:increase1h{reason="unconfirmed"}) >= 3
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of the last hour's reversals of {{ $labels.action }} were not confirmed."
          what_to_do: >-
            Open one of `rollback-ledger cases list --reason unconfirmed` and look at what was observed. Unknown means
            that the probe or its credentials are failing. Applied means that the system is slower than
            `confirm_within`, or the reverse does nothing. Fix the cause, then `cases retry`. Reversed means that no
            read ever showed the change, so the action does nothing or the probe looks in the wrong place.

      - alert: RollbackLedgerActionHeld
        # A held undo leaves the gauge for a moment each time that it asks again, which must not restart the wait.
        expr: max_over_time(ledger:rollback_ledger_held_undos:current[90s]) > 0
        for: 3m
        labels:
          severity: warning
        annotations:
          summary: "Undos of {{ $labels.action }} in {{ $labels.app }} that are held through an outage: {{ $value }}."
          what_to_do: >-
            Its calls are failing in numbers. The console's overview and the worker's log have the error. Mend the
            system or the credentials, and the rollbacks go on by themselves. A step that is still held after its
            `confirm_within` becomes a case.

      - alert: RollbackLedgerDeadLetters
        expr: ledger:rollback_ledger_dead_letters:increase1h > 0
        labels:
          severity: warning
        annotations:
          summary: Records that could not be read arrived in the last hour.
          what_to_do: >-
            Read the dead-letter topic, where each record has its reason and original bytes. Fix the program that sent
            it and publish it again. A step whose events were unreadable is not in the ledger, and is not rolled back.
