groups:
  - name: ginonce
    rules:
      - alert: GinonceUnfinishedWork
        expr: max by (job) (ginonce_records_unfinished) > 0 and max by (job) (ginonce_oldest_unfinished_seconds) > 60
        for: 1m
        labels: {severity: page}
        annotations:
          summary: "{{ $value }} records are unfinished, and no retry has mended them. Open the console."
      - alert: GinonceNotWatched
        expr: time() - max by (job) (ginonce_watch_last_round_timestamp_seconds) > 600
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "No server has completed a round of once.Watch for ten minutes, so unfinished work goes unnoticed."
      - alert: GinonceStoreFailing
        expr: sum by (job) (rate(ginonce_redis_errors_total[2m])) > 0
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "Calls to the store keep failing, so guarded routes answer 503."
      - alert: GinonceWritesDropped
        expr: sum by (job) (increase(ginonce_writes_dropped_total[10m])) > 0
        labels: {severity: ticket}
        annotations:
          summary: "Results could not be stored. Their records are in doubt."
      - alert: GinonceLeasesLost
        expr: sum by (job) ((ginonce_leases_lost_total unless ginonce_leases_lost_total offset 10m) or increase(ginonce_leases_lost_total[10m])) > 0
        labels: {severity: ticket}
        annotations:
          summary: "A server stalled or lost its store while it held a lock or a record."
