utilization: 0.95
instances: 3
rank: 2
degraded: true
shed_below: critical
limits:
  - name: café
    quota: 2000000
    unit: output_tokens
    per: 1m30s
    burst: 60000
    endpoints: [chat, search]
    by: [account, endpoint]
keys:
  - name: sync
    background: true
    limits:
      - {quota: 1000, kind: monthly, reserve: 0.1}
