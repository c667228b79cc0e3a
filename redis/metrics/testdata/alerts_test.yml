rule_files: [../alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'ginonce_records_unfinished{job="shop"}', values: 0 0 1 1 1 1 0x20}
      - {series: 'ginonce_oldest_unfinished_seconds{job="shop"}', values: 0 0 15 75 135 195 0x20}
      - {series: 'ginonce_watch_last_round_timestamp_seconds{job="shop"}', values: 0+60x5 300x20}
      - {series: 'ginonce_redis_errors_total{job="shop"}', values: 0 1 1 1 1 1+5x20}
      - {series: 'ginonce_writes_dropped_total{job="shop"}', values: 0 0 0 1x20}
      - {series: 'ginonce_leases_lost_total{job="shop",kind="lock"}', values: _ _ _ 1x20}
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing"}) or vector(0)
        eval_time: 2m
        exp_samples: [{labels: "{}", value: 0}]
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="GinonceUnfinishedWork"}', value: 1}
          - {labels: '{alertname="GinonceWritesDropped"}', value: 1}
          - {labels: '{alertname="GinonceLeasesLost"}', value: 1}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 22m
        exp_samples:
          - {labels: '{alertname="GinonceNotWatched"}', value: 1}
          - {labels: '{alertname="GinonceStoreFailing"}', value: 1}
