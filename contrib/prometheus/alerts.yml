# Sample alert rules for sluice. Tune the thresholds to your traffic.
groups:
  - name: sluice
    rules:
      - alert: SluiceProviderFailing
        expr: rate(sluice_failures_total[5m]) > 0.2 * rate(sluice_admitted_total[5m])
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.guard }}: Over 20% of attempts fail or hang at the provider. More quota will not help."

      # A 503 with a Retry-After counts as both a throttle and a failure.
      - alert: SluiceThrottled
        expr: >-
          rate(sluice_throttles_total[5m]) > 0.01 * rate(sluice_admitted_total[5m])
          unless rate(sluice_failures_total[5m]) > 0.2 * rate(sluice_admitted_total[5m])
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.guard }}: The provider throttles over 1% of calls. Check the limits and the fleet size, or lower Utilization."

      # The breaker of an endpoint that is no longer called stays half open, and is no trouble.
      - alert: SluiceBreakerOpen
        expr: >-
          sum without (state) (sluice_breakers) > 0
          and sum without (reason, limit) (rate(sluice_errors_total{reason="breaker_open"}[5m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.guard }}: A breaker is open. The status page names the endpoint."

      - alert: SluiceCriticalCallsWaiting
        expr: min_over_time(sluice_waiting{priority="critical"}[5m]) > 10
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.guard }}: Critical calls alone fill a limit. sluice_limit_waiting and sluice_bound_waiting say which."

      # Unlike sluice_errors_total, these leave out the jobs that wait their turn in a queue.
      - alert: SluiceRefusingCalls
        expr: >-
          (
            sum without (key, priority) (rate(sluice_limit_refusals_total[5m]))
            or sum without (bound, priority) (
              label_replace(rate(sluice_bound_refusals_total{bound!~"Breaker|outage|Pause|Store"}[5m]), "limit", "$1", "bound", "(.*)")
            )
          ) > ignoring (limit) group_left 0.05 * rate(sluice_calls_total[5m])
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.guard }}: {{ $labels.limit }} refuses over 5% of calls. The status page says who fills it."

      - alert: SluiceRefusingCriticalCalls
        expr: rate(sluice_limit_refusals_total{priority="critical"}[2m]) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.guard }}: Limit {{ $labels.limit }} refuses critical calls."

      - alert: SluiceAccountQuotaLow
        expr: sluice_limit_fullest_ratio > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.guard }}: An account or endpoint has spent over 90% of limit {{ $labels.limit }}. The status page names it."

      # Instances that give to each other run out together, so they are judged as a fleet.
      - alert: SluiceQuotaRunningOut
        expr: >-
          (
            sluice_limit_used_ratio > 0.5
            and sluice_limit_used_ratio + rate(sluice_limit_spent_total[1h]) * sluice_limit_reset_seconds / sluice_limit_share > 1
            unless on (guard, limit, key) sluice_limit_borrowed_total > 0
          ) or (
            sum by (guard, limit, key) ((1 - sluice_limit_used_ratio) * sluice_limit_share)
            < max by (guard, limit, key) (sluice_limit_quota) / 2
            < sum by (guard, limit, key) (rate(sluice_limit_spent_total[1h]) * sluice_limit_reset_seconds)
            and on (guard, limit, key) sluice_limit_borrowed_total > 0
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.guard }}: At this pace limit {{ $labels.limit }} runs out before it resets."

      - alert: SluiceProviderQuotaSpent
        expr: sluice_held_scopes{state="exhausted"} > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.guard }}: The provider reports a quota or credit spent."

      - alert: SluiceUnauthorized
        expr: increase(sluice_errors_total{reason="unauthorized"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.guard }}: Calls keep meeting an expired or revoked token."

      - alert: SluiceKeyRevoked
        expr: sluice_key_revoked == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.guard }}: The provider refuses app key {{ $labels.key }}."

      - alert: SluiceDiscoveryFailing
        expr: sluice_fleet_discovery_failing == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.guard }}: Fleet discovery is failing, so new instances go uncounted."

      - alert: SluiceRefreshesLate
        expr: sluice_cache_slip_seconds > 60
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.guard }}: Cache {{ $labels.cache }} refreshes over a minute late. Batch, or lengthen the intervals."

      - alert: SluiceDeadLetters
        expr: increase(sluice_queue_died_total[15m]) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.guard }}: Queue {{ $labels.queue }} has new dead letters."

      - alert: SluiceQueueStoreFailing
        expr: sluice_queue_store_failing == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.guard }}: Queue {{ $labels.queue }} cannot use its store."

      - alert: SluiceQueueBehind
        expr: sluice_queue_behind_seconds > 1800
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.guard }}: Queue {{ $labels.queue }} is over half an hour behind. The status page says when it will be done."

      - alert: SluiceStoreFailing
        expr: sluice_store_failing == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.guard }}: The store is failing. Long quotas refuse calls, and a restart may forget what was spent."
