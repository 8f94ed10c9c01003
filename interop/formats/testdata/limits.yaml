limits:
  - quota: 5
    per: 1m
    kind: Bucket
    by: account
  - quota: 9
    kind: daily
    location: Asia/Shanghai
