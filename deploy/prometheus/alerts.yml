# These alerts need the rules of recording.yml. docs/operations/runbook.md says what to do about each.
groups:
  - name: manyarms-service
    rules:
      - alert: ManyarmsReplicaDown
        expr: up{job="manyarms"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped"
          runbook: docs/operations/runbook.md#manyarmsreplicadown

      - alert: ManyarmsStoreDown
        expr: manyarms_store_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach or write to Redis, so it falls back and refuses feedback"
          runbook: docs/operations/runbook.md#manyarmsstoredown

      # The serious conditions that ManyarmsStoreDown and the two memory alerts can miss.
      - alert: ManyarmsStoreTrouble
        expr: |
          max by (job, condition) (
            manyarms_store_condition{condition=~"replica_missing|out_of_memory|evicting|load_failed"}
          ) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Redis's condition is {{ $labels.condition }}; /readyz and the log say more"
          runbook: docs/operations/runbook.md#manyarmsstoretrouble

      # A burst of fallbacks stays in the rate for five minutes. Waiting ten ignores a single failover.
      - alert: ManyarmsFallbacks
        expr: job:manyarms_fallbacks:rate5m > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanize }} choices a second are answered without Redis"
          runbook: docs/operations/runbook.md#manyarmsfallbacks

      - alert: ManyarmsSlow
        expr: route:manyarms_request_duration_seconds:p99_5m{route=~"/choose|/feedback"} > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The slowest 1% of {{ $labels.route }} take over {{ $value | humanizeDuration }}"
          runbook: docs/operations/runbook.md#manyarmsslow

      # The threshold is under 80% because the service holds memory there, by dropping closed decisions.
      - alert: ManyarmsStoreCrowded
        expr: max by (job) (manyarms_store_memory_ratio) > 0.75
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Redis is {{ $value | humanizePercentage }} full; from 80% the log is dropped early"
          runbook: docs/operations/runbook.md#manyarmsstorecrowded

      - alert: ManyarmsStoreFull
        expr: max by (job) (manyarms_store_memory_ratio) > 0.85
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Redis is {{ $value | humanizePercentage }} full; from 90% new decisions fall back"
          runbook: docs/operations/runbook.md#manyarmsstorefull

  - name: manyarms-experiments
    interval: 1m
    rules:
      # The last half hour brought no reward, though its decisions should have brought 20 or more
      # at the past day's ratio of rewards to decisions.
      - alert: ManyarmsFeedbackStopped
        expr: |
          1800 * avg_over_time(experiment:manyarms_decisions:rate5m[30m])
            * on (job, experiment) avg_over_time(experiment_status:manyarms_feedback:rate5m{status="applied"}[1d])
            / on (job, experiment) avg_over_time(experiment:manyarms_decisions:rate5m[1d]) >= 20
          and on (job, experiment)
            max_over_time(experiment_status:manyarms_feedback:rate5m{status="applied"}[30m]) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.experiment }} makes decisions, but its rewards have stopped"
          runbook: docs/operations/runbook.md#manyarmsfeedbackstopped

      - alert: ManyarmsFeedbackMissing
        expr: |
          experiment:manyarms_decisions:max >= 10000
          and on (job, experiment) experiment:manyarms_decisions:rate5m > 0
          and on (job, experiment)
            max by (job, experiment) (manyarms_experiment_feedback_total{status="applied"}) == 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.experiment }} has made 10,000 decisions and never had a reward"
          runbook: docs/operations/runbook.md#manyarmsfeedbackmissing

      - record: experiment_status:manyarms_feedback:increase1h
        expr: |
          3600 * avg_over_time(experiment_status:manyarms_feedback:rate5m{status=~"applied|late|refused"}[1h])

      - alert: ManyarmsFeedbackLate
        expr: |
          (experiment_status:manyarms_feedback:increase1h{status="late"} >= 10)
            / on (job, experiment) sum by (job, experiment) (experiment_status:manyarms_feedback:increase1h) > 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the feedback for {{ $labels.experiment }} is too late to count"
          runbook: docs/operations/runbook.md#manyarmsfeedbacklate

      - alert: ManyarmsFeedbackRefused
        expr: |
          (experiment_status:manyarms_feedback:increase1h{status="refused"} >= 10)
            / on (job, experiment) sum by (job, experiment) (experiment_status:manyarms_feedback:increase1h) > 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the feedback for {{ $labels.experiment }} is refused"
          runbook: docs/operations/runbook.md#manyarmsfeedbackrefused

      - record: experiment:manyarms_regret_per_decision:6h
        expr: |
          (experiment:manyarms_regret:max - experiment:manyarms_regret:max offset 6h)
            / ((experiment:manyarms_decisions:max - experiment:manyarms_decisions:max offset 6h) >= 1000)

      # While a policy learns, regret grows no faster than the square root of the decisions, so recent
      # regret per decision stays under half of its earlier average. Testing the lower bound rules out
      # chance, and testing the lift rules out the small cost of a holdout.
      - alert: ManyarmsRegretLinear
        expr: |
          experiment:manyarms_regret_per_decision:6h
            > 0.8 * experiment:manyarms_regret:max offset 6h / experiment:manyarms_decisions:max offset 6h
          and experiment:manyarms_regret_lower_bound:max > experiment:manyarms_regret_lower_bound:max offset 6h
          unless experiment:manyarms_regret_per_decision:6h < experiment:manyarms_lift:max
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.experiment }} loses {{ $value | printf `%.3g` }} a decision, and is not improving"
          runbook: docs/operations/runbook.md#manyarmsregretlinear
