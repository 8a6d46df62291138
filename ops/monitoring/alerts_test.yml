# Each alert is quiet at one time, and fires at a later one for just the series that it should.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: a parked step alerts at once
    interval: 1m
    input_series:
      - {series: 'perdure_parked_steps', values: 0 0 2}
    alert_rule_test:
      - {alertname: PerdureStepsParked, eval_time: 1m}
      - alertname: PerdureStepsParked
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "2 steps are in the dead-letter queue"
              runbook_url: docs/guides/runbook.md#steps-are-parked
  - name: so does an uncertain call
    interval: 1m
    input_series:
      - {series: 'perdure_uncertain_steps', values: 0 0 3}
    alert_rule_test:
      - {alertname: PerdureStepsUncertain, eval_time: 1m}
      - alertname: PerdureStepsUncertain
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "3 calls may or may not have taken effect"
              runbook_url: docs/guides/runbook.md#calls-are-uncertain
  - name: a restart of Redis is no outage
    interval: 1m
    input_series:
      - {series: 'perdure_redis_up', values: 1 0 1 0 0}
    alert_rule_test:
      - {alertname: PerdureRedisDown, eval_time: 1m}
      - alertname: PerdureRedisDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "The server cannot read Redis"
              runbook_url: docs/guides/runbook.md#redis-is-down
  - name: the server goes away
    interval: 1m
    input_series:
      - {series: 'perdure_redis_up', values: 1 1 stale}
    alert_rule_test:
      - {alertname: PerdureMetricsMissing, eval_time: 3m}
      - alertname: PerdureMetricsMissing
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "No perdure server is being scraped, so no other alert can fire"
              runbook_url: docs/guides/runbook.md#metrics-are-missing
  - name: a fleet that has scaled to zero gets time to wake
    interval: 1m
    input_series:
      - {series: 'perdure_queue_demand{queue="a"}', values: 1x5}
      - {series: 'perdure_queue_demand{queue="idle"}', values: 0x5}
      - {series: 'perdure_queue_demand{queue="served"}', values: 9x5}
      - {series: 'perdure_queue_workers{queue="a"}', values: 0x5}
      - {series: 'perdure_queue_workers{queue="idle"}', values: 0x5}
      - {series: 'perdure_queue_workers{queue="served"}', values: 1x5}
    alert_rule_test:
      - {alertname: PerdureQueueUnserved, eval_time: 2m}
      - alertname: PerdureQueueUnserved
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, queue: a}
            exp_annotations:
              summary: "Queue a has work and no worker"
              runbook_url: docs/guides/runbook.md#a-queue-has-no-worker
  - name: a paused queue is not slow
    interval: 1m
    input_series:
      - {series: 'perdure_queue_oldest_seconds{queue="a"}', values: 0+60x10}
      - {series: 'perdure_queue_oldest_seconds{queue="paused"}', values: 0+60x10}
      - {series: 'perdure_queue_paused{queue="a"}', values: 0x10}
      - {series: 'perdure_queue_paused{queue="paused"}', values: 1x10}
      - {series: 'perdure_queue_workers{queue="a"}', values: 1x10}
      - {series: 'perdure_queue_workers{queue="paused"}', values: 1x10}
    alert_rule_test:
      - {alertname: PerdureQueueSlow, eval_time: 7m}
      - alertname: PerdureQueueSlow
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, queue: a}
            exp_annotations:
              summary: "Steps wait over 5 minutes in queue a"
              runbook_url: docs/guides/runbook.md#a-queue-is-slow
  - name: a pause is forgotten
    interval: 1m
    input_series:
      - {series: 'perdure_queue_paused{queue="a"}', values: 1x70}
      - {series: 'perdure_queue_paused{queue="open"}', values: 0x70}
    alert_rule_test:
      - {alertname: PerdureQueuePaused, eval_time: 59m}
      - alertname: PerdureQueuePaused
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: warning, queue: a}
            exp_annotations:
              summary: "Queue a has been paused for an hour"
              runbook_url: docs/guides/runbook.md#a-queue-is-paused
  - name: timers are late only where a worker should fire them
    interval: 1m
    input_series:
      - {series: 'perdure_timer_lag_seconds{queue="a"}', values: 0+60x5}
      - {series: 'perdure_timer_lag_seconds{queue="unserved"}', values: 0+60x5}
      - {series: 'perdure_queue_workers{queue="a"}', values: 1x5}
      - {series: 'perdure_queue_workers{queue="unserved"}', values: 0x5}
    alert_rule_test:
      - {alertname: PerdureTimersLate, eval_time: 2m}
      - alertname: PerdureTimersLate
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, queue: a}
            exp_annotations:
              summary: "Timers of queue a fire late"
              runbook_url: docs/guides/runbook.md#timers-are-late
  - name: an approval waits
    interval: 1m
    input_series:
      - {series: 'perdure_attention_oldest_seconds{state="approval"}', values: 0+3600x6}
      - {series: 'perdure_attention_oldest_seconds{state="parked"}', values: 90000x6}
    alert_rule_test:
      - {alertname: PerdureApprovalWaiting, eval_time: 4m}
      - alertname: PerdureApprovalWaiting
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, state: approval}
            exp_annotations:
              summary: "A request for approval has waited over 4 hours"
              runbook_url: docs/guides/runbook.md#an-approval-is-waiting
  - name: a Redis with no limit is never full
    interval: 1m
    input_series:
      - {series: 'perdure_redis_memory_used_bytes{job="a"}', values: 50 90x9}
      - {series: 'perdure_redis_memory_limit_bytes{job="a"}', values: 100x10}
      - {series: 'perdure_redis_memory_used_bytes{job="b"}', values: 90x10}
      - {series: 'perdure_redis_memory_limit_bytes{job="b"}', values: 0x10}
    alert_rule_test:
      - {alertname: PerdureRedisMemoryHigh, eval_time: 5m}
      - alertname: PerdureRedisMemoryHigh
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, job: a}
            exp_annotations:
              summary: "Redis uses 90% of its maxmemory"
              runbook_url: docs/guides/runbook.md#redis-is-running-out-of-memory
  - name: one death is no alert
    interval: 1m
    input_series:
      - {series: 'perdure_process_deaths_total', values: 0x10 1x10 6x3}
    alert_rule_test:
      - {alertname: PerdureProcessesDying, eval_time: 20m}
      - alertname: PerdureProcessesDying
        eval_time: 23m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "A worker's processes keep dying"
              runbook_url: docs/guides/runbook.md#processes-keep-dying
  - name: a short outage is no alert
    interval: 1m
    input_series:
      - {series: 'perdure_redis_errors_total', values: 0 9x9 10+10x10}
    alert_rule_test:
      - {alertname: PerdureRedisErrors, eval_time: 9m}
      - alertname: PerdureRedisErrors
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "A worker's requests to Redis keep failing"
              runbook_url: docs/guides/runbook.md#a-worker-cannot-use-redis
  - name: a few failures among many runs are no alert
    interval: 1m
    input_series:
      - {series: 'perdure_runs_ended_total{job="a", outcome="failed"}', values: 0+1x19 20+100x10}
      - {series: 'perdure_runs_ended_total{job="a", outcome="done"}', values: 0+100x30}
    alert_rule_test:
      - {alertname: PerdureRunsFailing, eval_time: 19m}
      - alertname: PerdureRunsFailing
        eval_time: 29m
        exp_alerts:
          - exp_labels: {severity: warning, job: a}
            exp_annotations:
              summary: "Over a tenth of runs fail"
              runbook_url: docs/guides/runbook.md#runs-are-failing
