# For promtool test rules: every alert fires for the guard "ill" or "down", and none for "well".
rule_files: [../alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'sluice_admitted_total{guard="well"}', values: 0+600x30}
      - {series: 'sluice_admitted_total{guard="ill"}', values: 0+600x30}
      - {series: 'sluice_calls_total{guard="well"}', values: 0+600x30}
      - {series: 'sluice_calls_total{guard="ill"}', values: 0+600x30}
      - {series: 'sluice_throttles_total{guard="well"}', values: 0+1x30}
      - {series: 'sluice_throttles_total{guard="ill"}', values: 0+60x30}
      - {series: 'sluice_breakers{guard="well",state="open"}', values: 1 1 0x28}
      - {series: 'sluice_breakers{guard="ill",state="open"}', values: 1x30}
      - {series: 'sluice_breakers{guard="well",state="half_open"}', values: 0 0 1x28}
      - {series: 'sluice_errors_total{guard="well",reason="breaker_open"}', values: 0 50x29}
      - {series: 'sluice_errors_total{guard="ill",reason="breaker_open"}', values: 0+50x30}
      - {series: 'sluice_waiting{guard="well",priority="critical"}', values: 2x30}
      - {series: 'sluice_waiting{guard="ill",priority="critical"}', values: 50x30}
      - {series: 'sluice_errors_total{guard="well",reason="limited",limit="app"}', values: 0+300x30} # a queue's jobs
      - {series: 'sluice_limit_refusals_total{guard="well",limit="app",priority="normal"}', values: 0+1x30}
      - {series: 'sluice_limit_refusals_total{guard="ill",limit="app",priority="normal"}', values: 0+60x30}
      - {series: 'sluice_limit_refusals_total{guard="well",limit="app",priority="critical"}', values: 0 1x29}
      - {series: 'sluice_limit_refusals_total{guard="ill",limit="app",priority="critical"}', values: 0+1x30}
      - {series: 'sluice_bound_refusals_total{guard="well",bound="MaxInFlight",priority="normal"}', values: 0+1x30}
      - {series: 'sluice_bound_refusals_total{guard="ill",bound="MaxInFlight",priority="normal"}', values: 0+60x30}
      - {series: 'sluice_limit_fullest_ratio{guard="well",limit="shop"}', values: 0.5x30}
      - {series: 'sluice_limit_fullest_ratio{guard="ill",limit="shop"}', values: 0.95x30}
      - {series: 'sluice_queue_behind_seconds{guard="well",queue="q"}', values: 60x30}
      - {series: 'sluice_queue_behind_seconds{guard="ill",queue="q"}', values: 3600x30}
      - {series: 'sluice_store_failing{guard="well"}', values: 1 0x29}
      - {series: 'sluice_store_failing{guard="ill"}', values: 1x30}
      - {series: 'sluice_failures_total{guard="well"}', values: 0+6x30}
      - {series: 'sluice_failures_total{guard="ill"}', values: 0+6x30}
      - {series: 'sluice_admitted_total{guard="down"}', values: 0+60x30}
      - {series: 'sluice_throttles_total{guard="down"}', values: 0+60x30}
      - {series: 'sluice_failures_total{guard="down"}', values: 0+60x30}
      - {series: 'sluice_errors_total{guard="well",reason="unauthorized"}', values: 0 1x29}
      - {series: 'sluice_errors_total{guard="ill",reason="unauthorized"}', values: 0+1x30}
      - {series: 'sluice_limit_share{guard="well",limit="day"}', values: 100000x30}
      - {series: 'sluice_limit_share{guard="ill",limit="day"}', values: 100000x30}
      - {series: 'sluice_limit_used_ratio{guard="well",limit="day"}', values: 0.6x30}
      - {series: 'sluice_limit_used_ratio{guard="ill",limit="day"}', values: 0.6x30}
      - {series: 'sluice_limit_reset_seconds{guard="well",limit="day"}', values: 36000x30}
      - {series: 'sluice_limit_reset_seconds{guard="ill",limit="day"}', values: 36000x30}
      - {series: 'sluice_limit_spent_total{guard="well",limit="day"}', values: 0+6x30}
      - {series: 'sluice_limit_spent_total{guard="ill",limit="day"}', values: 0+600x30}
      - {series: 'sluice_held_scopes{guard="well",state="exhausted"}', values: 0x30}
      - {series: 'sluice_held_scopes{guard="ill",state="exhausted"}', values: 1x30}
      - {series: 'sluice_key_revoked{guard="well",key="k"}', values: 0x30}
      - {series: 'sluice_key_revoked{guard="ill",key="k"}', values: 1x30}
      - {series: 'sluice_fleet_discovery_failing{guard="well"}', values: 1 0x29}
      - {series: 'sluice_fleet_discovery_failing{guard="ill"}', values: 1x30}
      - {series: 'sluice_cache_slip_seconds{guard="well",cache="c"}', values: 1x30}
      - {series: 'sluice_cache_slip_seconds{guard="ill",cache="c"}', values: 90x30}
      - {series: 'sluice_queue_died_total{guard="well",queue="q"}', values: 3x30}
      - {series: 'sluice_queue_died_total{guard="ill",queue="q"}', values: 0+1x30}
      - {series: 'sluice_queue_store_failing{guard="well",queue="q"}', values: 0x30}
      - {series: 'sluice_queue_store_failing{guard="ill",queue="q"}', values: 1x30}
    promql_expr_test:
      - expr: count by (alertname, guard) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="SluiceThrottled",guard="ill"}', value: 1}
          - {labels: '{alertname="SluiceBreakerOpen",guard="ill"}', value: 1}
          - {labels: '{alertname="SluiceCriticalCallsWaiting",guard="ill"}', value: 1}
          - {labels: '{alertname="SluiceRefusingCalls",guard="ill"}', value: 2}
          - {labels: '{alertname="SluiceRefusingCriticalCalls",guard="ill"}', value: 1}
          - {labels: '{alertname="SluiceAccountQuotaLow",guard="ill"}', value: 1}
          - {labels: '{alertname="SluiceQueueBehind",guard="ill"}', value: 1}
          - {labels: '{alertname="SluiceStoreFailing",guard="ill"}', value: 1}
          - {labels: '{alertname="SluiceProviderFailing",guard="down"}', value: 1}
          - {labels: '{alertname="SluiceQuotaRunningOut",guard="ill"}', value: 1}
          - {labels: '{alertname="SluiceProviderQuotaSpent",guard="ill"}', value: 1}
          - {labels: '{alertname="SluiceUnauthorized",guard="ill"}', value: 1}
          - {labels: '{alertname="SluiceKeyRevoked",guard="ill"}', value: 1}
          - {labels: '{alertname="SluiceDiscoveryFailing",guard="ill"}', value: 1}
          - {labels: '{alertname="SluiceRefreshesLate",guard="ill"}', value: 1}
          - {labels: '{alertname="SluiceDeadLetters",guard="ill"}', value: 1}
          - {labels: '{alertname="SluiceQueueStoreFailing",guard="ill"}', value: 1}
  # The busy instance of each fleet has nearly spent what it holds. Only in one does its peer hold enough.
  - interval: 1m
    input_series:
      - {series: 'sluice_limit_quota{guard="well",limit="day",instance="a"}', values: 1000000x30}
      - {series: 'sluice_limit_quota{guard="ill",limit="day",instance="a"}', values: 1000000x30}
      - {series: 'sluice_limit_borrowed_total{guard="well",limit="day",instance="a"}', values: 5000x30}
      - {series: 'sluice_limit_borrowed_total{guard="ill",limit="day",instance="a"}', values: 5000x30}
      - {series: 'sluice_limit_share{guard="well",limit="day",instance="a"}', values: 600000x30}
      - {series: 'sluice_limit_share{guard="ill",limit="day",instance="a"}', values: 600000x30}
      - {series: 'sluice_limit_used_ratio{guard="well",limit="day",instance="a"}', values: 0.99x30}
      - {series: 'sluice_limit_used_ratio{guard="ill",limit="day",instance="a"}', values: 0.99x30}
      - {series: 'sluice_limit_reset_seconds{guard="well",limit="day",instance="a"}', values: 36000x30}
      - {series: 'sluice_limit_reset_seconds{guard="ill",limit="day",instance="a"}', values: 36000x30}
      - {series: 'sluice_limit_spent_total{guard="well",limit="day",instance="a"}', values: 0+600x30}
      - {series: 'sluice_limit_spent_total{guard="ill",limit="day",instance="a"}', values: 0+600x30}
      - {series: 'sluice_limit_share{guard="well",limit="day",instance="b"}', values: 400000x30}
      - {series: 'sluice_limit_share{guard="ill",limit="day",instance="b"}', values: 400000x30}
      - {series: 'sluice_limit_used_ratio{guard="well",limit="day",instance="b"}', values: 0.1x30}
      - {series: 'sluice_limit_used_ratio{guard="ill",limit="day",instance="b"}', values: 0.99x30}
    promql_expr_test:
      - expr: count by (alertname, guard) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="SluiceQuotaRunningOut",guard="ill"}', value: 1}
