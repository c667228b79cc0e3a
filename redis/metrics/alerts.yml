groups:
  - name: ginonce
    rules:
      - alert: GinonceUnfinishedWork
        expr: max by (job) (ginonce_records_unfinished) > 0 and max by (job) (ginonce_oldest_unfinished_seconds) > 60
        for: 1m
        labels: {severity: page}
        annotations:
          summary: "{{ $value }} records are unfinished, and no retry has mended them. Open the console."
      - alert: GinonceJobsNotTaken
        expr: max by (job, name) (ginonce_jobs_stalled) > 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: "No worker takes the due jobs {{ $labels.name }}. No server runs once.Work with them, or all its places are held."
      - alert: GinonceJobsLate
        expr: |
          max by (job, name) (ginonce_jobs_due) > 0 and max by (job, name) (ginonce_jobs_late_seconds) > 600
          unless max by (job, name) (ginonce_jobs_stalled) > 0
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $value }} jobs {{ $labels.name }} are due, and the workers are over ten minutes behind."
      - alert: GinonceJobsAborted
        # Some aborts are normal, as for a declined card.
        expr: |
          sum by (job, label) (increase(ginonce_outcomes_total{kind="job",outcome="aborted"}[15m])) > 10
          unless sum by (job, label) (increase(ginonce_outcomes_total{kind="job",outcome="aborted"}[15m]))
            <= sum by (job, label) (increase(ginonce_outcomes_total{kind="job",outcome="ran"}[15m]))
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "More jobs {{ $labels.label }} are undone than done."
      - alert: GinonceNotWatched
        # A service that has only locks needs no Watch.
        expr: |
          time() - max by (job) (ginonce_watch_last_round_timestamp_seconds) > 600
          and on (job) (ginonce_watch_last_round_timestamp_seconds > 0 or ginonce_outcomes_total{kind=~"job|idempotency"})
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "No server has completed a round of once.Watch for ten minutes, so unfinished work goes unnoticed."
      - alert: GinonceStoreFailing
        # Over three failures a minute, unless they are under one for every hundred outcomes.
        expr: |
          (sum by (job) (rate(ginonce_redis_errors_total[2m])) > 3 / 60 or sum by (job) (rate(ginonce_sql_errors_total[2m])) > 3 / 60)
          unless sum by (job) (rate(ginonce_redis_errors_total[2m]) + rate(ginonce_sql_errors_total[2m]))
            < sum by (job) (rate(ginonce_outcomes_total[2m])) / 100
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
        # A label's series begins at 1, which increase() cannot see. So each server's sum starts from a zero that it always exports.
        expr: |
          sum by (job) (increase(sum without (kind, label) (ginonce_leases_lost_total or 0 * ginonce_writes_dropped_total)[10m:15s])) > 0
        labels: {severity: ticket}
        annotations:
          summary: "A server stalled or lost its store while it held a lock or a record."
