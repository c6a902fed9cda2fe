# Every process reports totals for the whole ledger (scope="ledger"), except a Kafka processor, which reports each
# of its partitions (scope="partition"). These rules count everything once, however many processes are scraped.
# Read each from the inside out: take one copy of each partition, add up the partitions, then take the fuller scope.
#
# rate() and increase() must stay innermost. A combined total dips when a process goes away, and they would take the
# dip for a reset.
groups:
  - name: rollback-ledger-totals
    rules:
      - record: ledger:rollback_ledger_steps:total
        expr: >
          max without (scope) (sum without (partition) (
            max by (ledger, scope, partition, class) (rollback_ledger_steps_total)))
      - record: ledger:rollback_ledger_verdicts:total
        expr: >
          max without (scope) (sum without (partition) (
            max by (ledger, scope, partition, class, action, outcome, reason) (rollback_ledger_verdicts_total)))
      - record: ledger:rollback_ledger_retractions:total
        expr: >
          max without (scope) (sum without (partition) (
            max by (ledger, scope, partition, class) (rollback_ledger_retractions_total)))
      - record: ledger:rollback_ledger_open_cases:current
        expr: >
          max without (scope) (sum without (partition) (
            max by (ledger, scope, partition, reason) (rollback_ledger_open_cases)))
      - record: ledger:rollback_ledger_overdue_cases:current
        expr: >
          max without (scope) (sum without (partition) (
            max by (ledger, scope, partition, reason) (rollback_ledger_overdue_cases)))
      - record: ledger:rollback_ledger_pending_confirmations:current
        expr: >
          max without (scope) (sum without (partition) (
            max by (ledger, scope, partition) (rollback_ledger_pending_confirmations)))
      - record: ledger:rollback_ledger_held_undos:current
        expr: >
          max without (scope) (sum without (partition) (
            max by (ledger, scope, partition, app, action) (rollback_ledger_held_undos)))
      - record: ledger:rollback_ledger_oldest_open_case_age_seconds:max
        expr: max by (ledger) (rollback_ledger_oldest_open_case_age_seconds)
      - record: ledger:rollback_ledger_suspect_tags:max
        expr: max by (ledger, action, suspicion) (rollback_ledger_suspect_tags)
      - record: ledger:rollback_ledger_dead_letters:total
        expr: max by (ledger) (rollback_ledger_dead_letters_total)
      - record: ledger:rollback_ledger_processor_lag:max
        expr: max by (ledger, partition) (rollback_ledger_processor_lag)
      - record: ledger:rollback_ledger_seconds_since_progress:min
        expr: >
          min by (ledger, partition) (
            timestamp(rollback_ledger_last_progress_timestamp_seconds) - rollback_ledger_last_progress_timestamp_seconds)

  - name: rollback-ledger-rates
    rules:
      - record: ledger:rollback_ledger_steps:rate5m
        expr: >
          max without (scope) (sum without (partition) (
            max by (ledger, scope, partition, class) (rate(rollback_ledger_steps_total[5m]))))
      - record: ledger:rollback_ledger_verdicts:rate5m
        expr: >
          max without (scope) (sum without (partition) (
            max by (ledger, scope, partition, class, action, outcome, reason) (rate(rollback_ledger_verdicts_total[5m]))))
      - record: ledger:rollback_ledger_undo_attempts:rate5m
        expr: >
          max without (scope) (sum without (partition) (
            max by (ledger, scope, partition, class, outcome) (rate(rollback_ledger_undo_attempts_total[5m]))))
      - record: ledger:rollback_ledger_probes:rate5m
        expr: >
          max without (scope) (sum without (partition) (
            max by (ledger, scope, partition, result) (rate(rollback_ledger_probes_total[5m]))))
      - record: ledger:rollback_ledger_verdicts:increase1h
        expr: >
          max without (scope) (sum without (partition) (
            max by (ledger, scope, partition, class, action, outcome, reason) (increase(rollback_ledger_verdicts_total[1h]))))
      - record: ledger:rollback_ledger_retractions:increase1h
        expr: >
          max without (scope) (sum without (partition) (
            max by (ledger, scope, partition, class) (increase(rollback_ledger_retractions_total[1h]))))
      - record: ledger:rollback_ledger_dead_letters:increase1h
        expr: max by (ledger) (increase(rollback_ledger_dead_letters_total[1h]))
      - record: ledger:rollback_ledger_time_to_confirm_seconds_bucket:increase1h
        expr: >
          max without (scope) (sum without (partition) (
            max by (ledger, scope, partition, class, le) (increase(rollback_ledger_time_to_confirm_seconds_bucket[1h]))))
      - record: ledger:rollback_ledger_time_to_resolve_seconds_bucket:increase1d
        expr: >
          max without (scope) (sum without (partition) (
            max by (ledger, scope, partition, outcome, le) (increase(rollback_ledger_time_to_resolve_seconds_bucket[1d]))))
      - record: ledger:rollback_ledger_unconfirmed_share:ratio1h
        expr: >
          sum by (ledger, action) (ledger:rollback_ledger_verdicts:increase1h{reason="unconfirmed"})
          / (sum by (ledger, action) (ledger:rollback_ledger_verdicts:increase1h{class="stateful_external"}) > 0)
