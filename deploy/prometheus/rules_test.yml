# Run with: promtool test rules deploy/prometheus/rules_test.yml
rule_files: [recording.yml, alerts.yml]
evaluation_interval: 1m
group_eval_order: [rollback-ledger-totals, rollback-ledger-rates, rollback-ledger-alerts]

tests:
  - name: two workers and two processors count each case once, and ledgers stay apart
    interval: 1m
    input_series:
      - series: rollback_ledger_overdue_cases{ledger="a", instance="w1", scope="ledger", partition="all", reason="conflict"}
        values: 0 3 3 0
      - series: rollback_ledger_overdue_cases{ledger="a", instance="w2", scope="ledger", partition="all", reason="conflict"}
        values: 0 3 3 0
      - series: rollback_ledger_overdue_cases{ledger="a", instance="p1", scope="partition", partition="0", reason="conflict"}
        values: 0 1 1 0
      - series: rollback_ledger_overdue_cases{ledger="a", instance="p2", scope="partition", partition="1", reason="conflict"}
        values: 0 2 2 0
      - series: rollback_ledger_overdue_cases{ledger="b", instance="p3", scope="partition", partition="0", reason="conflict"}
        values: 0 4 4 0
      - series: rollback_ledger_overdue_cases{ledger="b", instance="p3", scope="partition", partition="1", reason="conflict"}
        values: 0 1 1 0
    promql_expr_test:
      - expr: ledger:rollback_ledger_overdue_cases:current + 0
        eval_time: 2m
        exp_samples:
          - { labels: '{ledger="a", reason="conflict"}', value: 3 }
          - { labels: '{ledger="b", reason="conflict"}', value: 5 }
      - expr: &overdue count(ALERTS{alertname="RollbackLedgerCaseOverdue", alertstate="firing"}) or vector(0)
        eval_time: 0m
        exp_samples: &none [{ value: 0 }]
      - { expr: *overdue, eval_time: 2m, exp_samples: [{ value: 2 }] }
      - { expr: *overdue, eval_time: 3m, exp_samples: *none }

  - name: a restart and a rebalance do not count old retractions again
    interval: 1m
    input_series:
      - series: rollback_ledger_retractions_total{instance="w1", scope="ledger", partition="all", class="file_state"}
        values: 9 9 stale _ 9x8
      - series: rollback_ledger_retractions_total{instance="p1", scope="partition", partition="0", class="file_state"}
        values: 5x12
      - series: rollback_ledger_retractions_total{instance="p1", scope="partition", partition="1", class="file_state"}
        values: 4 4 stale
      - series: rollback_ledger_retractions_total{instance="p2", scope="partition", partition="1", class="file_state"}
        values: _ _ _ _ 4x5 5 5 5
    promql_expr_test:
      - expr: &retracted count(ALERTS{alertname="RollbackLedgerVerdictRetracted", alertstate="firing"}) or vector(0)
        eval_time: 9m
        exp_samples: *none
      - { expr: *retracted, eval_time: 11m, exp_samples: &one [{ value: 1 }] }
      - { expr: *retracted, eval_time: 75m, exp_samples: *none }

  - name: a retraction from before the first scrape is still raised
    interval: 1m
    input_series:
      - series: rollback_ledger_open_cases{instance="w1", scope="ledger", partition="all", reason="drifted"}
        values: 1 1 0
    promql_expr_test:
      - { expr: *retracted, eval_time: 1m, exp_samples: *one }
      - { expr: *retracted, eval_time: 2m, exp_samples: *none }

  - name: one stuck partition is a stall, and an idle one is not
    interval: 1m
    input_series:
      - series: rollback_ledger_last_progress_timestamp_seconds{instance="p1", partition="0"}
        values: 0+60x20
      - series: rollback_ledger_last_progress_timestamp_seconds{instance="p1", partition="1"}
        values: 0+60x10 600x9
    promql_expr_test:
      - expr: &stalled count(ALERTS{alertname="RollbackLedgerProcessorStalled", alertstate="firing"}) or vector(0)
        eval_time: 12m
        exp_samples: *none
      - { expr: *stalled, eval_time: 15m, exp_samples: *one }

  - name: a ledger whose processes have all gone is noticed beside a healthy one
    interval: 1m
    input_series:
      - { series: 'rollback_ledger_caught_up{ledger="a"}', values: 1x5 stale }
      - { series: 'rollback_ledger_last_progress_timestamp_seconds{ledger="a"}', values: 0+60x5 stale }
      - { series: 'rollback_ledger_caught_up{ledger="b"}', values: 1x15 }
      - { series: 'rollback_ledger_last_progress_timestamp_seconds{ledger="b"}', values: 0+60x15 }
    promql_expr_test:
      - expr: &missing count(ALERTS{alertname="RollbackLedgerProcessorMissing", alertstate="firing"}) or vector(0)
        eval_time: 5m
        exp_samples: *none
      - { expr: *missing, eval_time: 12m, exp_samples: *one }

  - name: so is a Prometheus that has never scraped one
    interval: 1m
    promql_expr_test:
      - { expr: *missing, eval_time: 5m, exp_samples: *one }

  - name: only an action whose share is high is named
    interval: 1m
    input_series:
      - series: rollback_ledger_verdicts_total{class="stateful_external", action="slow", reason="unconfirmed"}
        values: 0+1x20
      - series: rollback_ledger_verdicts_total{class="stateful_external", action="slow", reason="none"}
        values: 0+1x20
      - series: rollback_ledger_verdicts_total{class="stateful_external", action="busy", reason="unconfirmed"}
        values: 0+1x20
      - series: rollback_ledger_verdicts_total{class="stateful_external", action="busy", reason="none"}
        values: 0+50x20
      - series: rollback_ledger_verdicts_total{class="stateful_external", action="rare", reason="unconfirmed"}
        values: 0 1x19
    alert_rule_test:
      - alertname: RollbackLedgerUnconfirmedShareRising
        eval_time: 15m
        exp_alerts:
          - exp_labels: { action: slow, severity: warning }
            exp_annotations:
              summary: 50% of the last hour's reversals of slow were not confirmed.
              what_to_do: >-
                Open one of `rollback-ledger cases list --reason unconfirmed` and look at what was observed. Unknown
                means that the probe or its credentials are failing. Applied means that the system is slower than
                `confirm_within`, or the reverse does nothing. Fix the cause, then `cases retry`. Reversed means that no
                read ever showed the change, so the action does nothing or the probe looks in the wrong place.

  - name: a new dead letter is raised once, and old ones are not
    interval: 1m
    input_series:
      - { series: 'rollback_ledger_dead_letters_total{instance="p1"}', values: 7x5 8x5 }
      - { series: 'rollback_ledger_dead_letters_total{instance="p2"}', values: _ _ 7x3 8x5 }
    promql_expr_test:
      - expr: &dead count(ALERTS{alertname="RollbackLedgerDeadLetters", alertstate="firing"}) or vector(0)
        eval_time: 5m
        exp_samples: *none
      - { expr: *dead, eval_time: 7m, exp_samples: *one }

  - name: a lasting outage is raised once through a gap, a short one is not, and the alert ends with it
    interval: 1m
    input_series:
      - series: rollback_ledger_held_undos{instance="w1", scope="ledger", partition="all", app="desk", action="assign"}
        values: 30 30 stale 30 30 30 stale
      - series: rollback_ledger_held_undos{instance="p1", scope="partition", partition="0", app="desk", action="assign"}
        values: 10 10 stale 10 10 10 stale
      - series: rollback_ledger_held_undos{instance="p2", scope="partition", partition="1", app="desk", action="assign"}
        values: 20 20 stale 20 20 20 stale
      - series: rollback_ledger_held_undos{instance="w1", scope="ledger", partition="all", app="desk", action="blip"}
        values: _ 7 stale
    alert_rule_test:
      - { alertname: RollbackLedgerActionHeld, eval_time: 2m, exp_alerts: [] }
      - alertname: RollbackLedgerActionHeld
        eval_time: 4m
        exp_alerts:
          - exp_labels: { app: desk, action: assign, severity: warning }
            exp_annotations:
              summary: "Undos of assign in desk that are held through an outage: 30."
              what_to_do: >-
                Its calls are failing in numbers. The console's overview and the worker's log have the error. Mend the
                system or the credentials, and the rollbacks go on by themselves. A step that is still held after its
                `confirm_within` becomes a case.
      - { alertname: RollbackLedgerActionHeld, eval_time: 8m, exp_alerts: [] }
