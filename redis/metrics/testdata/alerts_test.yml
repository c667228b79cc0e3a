rule_files: [../alerts.yml]
tests:
  - name: each alert fires
    interval: 1m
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

  - name: a service has records and never runs Watch
    interval: 1m
    input_series:
      - {series: 'ginonce_watch_last_round_timestamp_seconds{job="shop"}', values: 0x30}
      - {series: 'ginonce_outcomes_total{job="shop",kind="idempotency",outcome="ran"}', values: 1+1x30}
    promql_expr_test:
      - expr: &ever_fired count by (alertname) (last_over_time(ALERTS{alertstate="firing"}[1h]))
        eval_time: 30m
        exp_samples: [{labels: '{alertname="GinonceNotWatched"}', value: 1}]

  - name: a tenth of the calls to a database fail
    interval: 1m
    input_series:
      - {series: 'ginonce_redis_errors_total{job="shop"}', values: 0x30}
      - {series: 'ginonce_sql_errors_total{job="shop"}', values: 0+60x30}
      - {series: 'ginonce_outcomes_total{job="shop",kind="job",outcome="ran"}', values: 0+600x30}
    promql_expr_test:
      - expr: *ever_fired
        eval_time: 30m
        exp_samples: [{labels: '{alertname="GinonceStoreFailing"}', value: 1}]

  - name: a server loses a lease before a restart, and another after it
    interval: 1m
    input_series:
      - {series: 'ginonce_writes_dropped_total{job="shop"}', values: 0x20 stale 0x10}
      - {series: 'ginonce_leases_lost_total{job="shop",kind="lock"}', values: _ 1x19 stale _ _ 1x8}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 26m
        exp_samples: [{labels: '{alertname="GinonceLeasesLost"}', value: 1}]

  - name: one scrape fails, long after a lease was lost and a write dropped
    interval: 1m
    input_series:
      - {series: 'ginonce_leases_lost_total{job="shop",kind="lock"}', values: 3x14 stale 3x20}
      - {series: 'ginonce_writes_dropped_total{job="shop"}', values: 2x14 stale 2x20}
      - {series: 'ginonce_redis_errors_total{job="shop"}', values: 90x14 stale 90x20}
      - {series: 'ginonce_watch_last_round_timestamp_seconds{job="shop",instance="a"}', values: 0+60x14 stale 960+60x20}
      - {series: 'ginonce_watch_last_round_timestamp_seconds{job="shop",instance="b"}', values: 0x36}
      - {series: 'ginonce_outcomes_total{job="shop",instance="b",kind="job",outcome="ran"}', values: 0+1x36}
    promql_expr_test:
      - {expr: *ever_fired, eval_time: 35m, exp_samples: []}

  - name: a service has only locks
    interval: 1m
    input_series:
      - {series: 'ginonce_watch_last_round_timestamp_seconds{job="shop"}', values: 0x30}
      - {series: 'ginonce_outcomes_total{job="shop",kind="lock",outcome="acquired"}', values: 1+1x30}
      - {series: 'ginonce_outcomes_total{job="shop",kind="dedup",outcome="ran"}', values: 1+1x30}
    promql_expr_test:
      - {expr: *ever_fired, eval_time: 30m, exp_samples: []}

  - name: one call fails each minute
    interval: 1m
    input_series:
      - {series: 'ginonce_redis_errors_total{job="shop"}', values: 0+1x30}
      - {series: 'ginonce_sql_errors_total{job="wallet"}', values: 0+1x30}
    promql_expr_test:
      - {expr: *ever_fired, eval_time: 30m, exp_samples: []}

  - name: one call in a thousand fails on a busy service
    interval: 1m
    input_series:
      - {series: 'ginonce_redis_errors_total{job="shop"}', values: 0+60x30}
      - {series: 'ginonce_sql_errors_total{job="shop"}', values: 0x30}
      - {series: 'ginonce_outcomes_total{job="shop",kind="lock",outcome="acquired"}', values: 0+60000x30}
    promql_expr_test:
      - {expr: *ever_fired, eval_time: 30m, exp_samples: []}

  - name: the store is away for a minute
    interval: 1m
    input_series:
      - {series: 'ginonce_redis_errors_total{job="shop"}', values: 0x9 5000x20}
    promql_expr_test:
      - {expr: *ever_fired, eval_time: 30m, exp_samples: []}

  - name: nobody takes one name's jobs, the workers fall behind on another, and most of a third are undone
    interval: 1m
    input_series:
      - {series: 'ginonce_jobs_due{job="shop",name="email"}', values: 3x30}
      - {series: 'ginonce_jobs_late_seconds{job="shop",name="email"}', values: 0+60x30}
      - {series: 'ginonce_jobs_stalled{job="shop",name="email"}', values: 0 1x29}
      - {series: 'ginonce_jobs_due{job="shop",name="export"}', values: 0+300x30}
      - {series: 'ginonce_jobs_late_seconds{job="shop",name="export"}', values: 0+40x30}
      - {series: 'ginonce_jobs_stalled{job="shop",name="export"}', values: 0x30}
      - {series: 'ginonce_outcomes_total{job="shop",kind="job",label="checkout",outcome="aborted"}', values: 0+5x30}
      - {series: 'ginonce_outcomes_total{job="shop",kind="job",label="checkout",outcome="ran"}', values: 0+1x30}
    promql_expr_test:
      - expr: count by (alertname, name, label) (last_over_time(ALERTS{alertstate="firing"}[1h]))
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="GinonceJobsNotTaken",name="email"}', value: 1}
          - {labels: '{alertname="GinonceJobsLate",name="export"}', value: 1}
          - {labels: '{alertname="GinonceJobsAborted",label="checkout"}', value: 1}

  - name: a burst of jobs drains, some cards are declined, and a rare job is undone
    interval: 1m
    input_series:
      - {series: 'ginonce_jobs_due{job="shop",name="checkout"}', values: 10000-1000x9 0x20}
      - {series: 'ginonce_jobs_late_seconds{job="shop",name="checkout"}', values: 0+60x9 0x20}
      - {series: 'ginonce_jobs_stalled{job="shop",name="checkout"}', values: 0x30}
      - {series: 'ginonce_outcomes_total{job="shop",kind="job",label="checkout",outcome="aborted"}', values: 0+50x30}
      - {series: 'ginonce_outcomes_total{job="shop",kind="job",label="checkout",outcome="ran"}', values: 0+950x30}
      - {series: 'ginonce_outcomes_total{job="shop",kind="job",label="refund",outcome="aborted"}', values: 1x5 2x25}
    promql_expr_test:
      - {expr: *ever_fired, eval_time: 30m, exp_samples: []}
