# `promtool test rules alerts_test.yml` tests these. Put your copy's address in front of each runbook_url.
groups:
  - name: perdure
    rules:
      - alert: PerdureStepsParked
        expr: perdure_parked_steps > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} steps are in the dead-letter queue"
          runbook_url: docs/guides/runbook.md#steps-are-parked
      - alert: PerdureStepsUncertain
        expr: perdure_uncertain_steps > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} calls may or may not have taken effect"
          runbook_url: docs/guides/runbook.md#calls-are-uncertain
      - alert: PerdureRedisDown
        expr: perdure_redis_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The server cannot read Redis"
          runbook_url: docs/guides/runbook.md#redis-is-down
      - alert: PerdureMetricsMissing
        expr: absent(perdure_redis_up)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No perdure server is being scraped, so no other alert can fire"
          runbook_url: docs/guides/runbook.md#metrics-are-missing
      - alert: PerdureQueueUnserved
        expr: perdure_queue_demand > 0 and perdure_queue_workers == 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "Queue {{ $labels.queue }} has work and no worker"
          runbook_url: docs/guides/runbook.md#a-queue-has-no-worker
      - alert: PerdureQueueSlow
        expr: perdure_queue_oldest_seconds > 300 and perdure_queue_paused == 0 and perdure_queue_workers > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Steps wait over 5 minutes in queue {{ $labels.queue }}"
          runbook_url: docs/guides/runbook.md#a-queue-is-slow
      - alert: PerdureQueuePaused
        expr: perdure_queue_paused == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Queue {{ $labels.queue }} has been paused for an hour"
          runbook_url: docs/guides/runbook.md#a-queue-is-paused
      - alert: PerdureTimersLate
        expr: perdure_timer_lag_seconds > 30 and perdure_queue_workers > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Timers of queue {{ $labels.queue }} fire late"
          runbook_url: docs/guides/runbook.md#timers-are-late
      - alert: PerdureApprovalWaiting
        expr: perdure_attention_oldest_seconds{state="approval"} > 4 * 3600
        labels: {severity: warning}
        annotations:
          summary: "A request for approval has waited over 4 hours"
          runbook_url: docs/guides/runbook.md#an-approval-is-waiting
      - alert: PerdureRedisMemoryHigh
        expr: perdure_redis_memory_used_bytes / (perdure_redis_memory_limit_bytes > 0) > 0.8
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Redis uses {{ $value | humanizePercentage }} of its maxmemory"
          runbook_url: docs/guides/runbook.md#redis-is-running-out-of-memory
      - alert: PerdureProcessesDying
        expr: increase(perdure_process_deaths_total[10m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: "A worker's processes keep dying"
          runbook_url: docs/guides/runbook.md#processes-keep-dying
      - alert: PerdureRedisErrors
        expr: rate(perdure_redis_errors_total[2m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A worker's requests to Redis keep failing"
          runbook_url: docs/guides/runbook.md#a-worker-cannot-use-redis
      - alert: PerdureRunsFailing
        expr: |
          (sum without (outcome) (increase(perdure_runs_ended_total{outcome="failed"}[10m])) >= 5)
          / sum without (outcome) (increase(perdure_runs_ended_total[10m])) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Over a tenth of runs fail"
          runbook_url: docs/guides/runbook.md#runs-are-failing
