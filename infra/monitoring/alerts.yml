# Prometheus rules for the scrape job `longhaul`. Each alert has an entry in docs/reference/runbook.md.
# Every journal reports the whole installation's gauges, so those are read with max, never sum.
groups:
  - name: longhaul
    rules:
      - alert: LonghaulProcessDown
        expr: up{job="longhaul"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer."
          runbook: docs/reference/runbook.md#longhaulprocessdown

      - alert: LonghaulDependencyDown
        expr: count by (dependency) (longhaul_dependency_up{job="longhaul"} == 0)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Processes that cannot use {{ $labels.dependency }}: {{ $value }}."
          runbook: docs/reference/runbook.md#longhauldependencydown

      - alert: LonghaulNoJournal
        expr: absent(longhaul_leases{job="longhaul"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No journal reports on the installation.
          runbook: docs/reference/runbook.md#longhaulnojournal

      - alert: LonghaulCommandsWaiting
        expr: |
          max by (tenant) (longhaul_commands_waiting{job="longhaul"}) > 1000
          or
          max by (tenant) (longhaul_commands_waiting{job="longhaul"}) > 0
            unless on () sum(rate(longhaul_ack_latency_seconds_count{job="longhaul"}[2m])) > 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "Commands of {{ $labels.tenant }} that wait for a binder: {{ $value }}."
          runbook: docs/reference/runbook.md#longhaulcommandswaiting

      - alert: LonghaulSlowAcks
        expr: |
          histogram_quantile(0.99,
            sum by (le) (rate(longhaul_ack_latency_seconds_bucket{job="longhaul"}[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One command in a hundred waits over a second for its ack.
          runbook: docs/reference/runbook.md#longhaulslowacks

      - alert: LonghaulSlowCommits
        expr: |
          histogram_quantile(0.99,
            sum by (le) (rate(longhaul_commit_duration_seconds_bucket{job="longhaul"}[5m]))) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One commit in a hundred takes Postgres over half a second.
          runbook: docs/reference/runbook.md#longhaulslowcommits

      - alert: LonghaulPublishLag
        expr: max(longhaul_unpublished_age_seconds{job="longhaul"}) > 30
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Committed events are not reaching their stream.
          runbook: docs/reference/runbook.md#longhaulpublishlag

      - alert: LonghaulSessionsSetAside
        expr: max(longhaul_sessions_set_aside{job="longhaul"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Sessions that are set aside as damaged: {{ $value }}."
          runbook: docs/reference/runbook.md#longhaulsessionssetaside

      - alert: LonghaulNoWorkers
        expr: |
          max by (pool) (longhaul_sessions_queued{job="longhaul"}
                         - longhaul_sessions_held_back{job="longhaul"}) > 0
          and max by (pool) (longhaul_leases{job="longhaul"}) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Sessions wait in pool {{ $labels.pool }}, which has no worker."
          runbook: docs/reference/runbook.md#longhaulnoworkers

      - alert: LonghaulSessionsQueued
        expr: |
          max by (pool) (longhaul_sessions_queued{job="longhaul"}
                         - longhaul_sessions_held_back{job="longhaul"}) > 0
          and max by (pool) (longhaul_queue_wait_seconds{job="longhaul"}) > 60
          and max by (pool) (longhaul_leases{job="longhaul"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Sessions wait over a minute for a worker of pool {{ $labels.pool }}."
          runbook: docs/reference/runbook.md#longhaulsessionsqueued

      - alert: LonghaulWorkersLost
        # One lost worker may take many turns with it at once. This is about losses that go on.
        expr: sum by (pool) (increase(longhaul_takeovers_total{job="longhaul"}[10m])) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: "Pool {{ $labels.pool }} keeps losing workers in the middle of turns."
          runbook: docs/reference/runbook.md#longhaulworkerslost

      - alert: LonghaulTurnsFailing
        expr: |
          sum by (pool) (increase(longhaul_turns_total{job="longhaul", status="failed"}[15m])) >= 5
          and sum by (pool) (increase(longhaul_turns_total{job="longhaul", status="failed"}[15m]))
            / sum by (pool) (increase(longhaul_turns_total{job="longhaul"}[15m])) > 0.2
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Over a fifth of the turns in pool {{ $labels.pool }} fail."
          runbook: docs/reference/runbook.md#longhaulturnsfailing

      - alert: LonghaulSpendingSurge
        expr: |
          sum by (tenant) (increase(longhaul_cost_usd_total{job="longhaul"}[1h])) > 50
          unless sum by (tenant) (increase(longhaul_cost_usd_total{job="longhaul"}[1h]))
            < 5 * sum by (tenant) (increase(longhaul_cost_usd_total{job="longhaul"}[1d] offset 1h)) / 24
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.tenant }} spent over $50 in an hour, five times its usual."
          runbook: docs/reference/runbook.md#longhaulspendingsurge
