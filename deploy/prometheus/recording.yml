# These rules combine the replicas of a deployment, which is one `job`. Every replica reports the
# same figures for an experiment, so those take `max`, and a replica's own figures take `sum`.
# Rates are taken before combining, so that a replica that starts or stops causes no jump.
groups:
  - name: manyarms-recording
    rules:
      - record: experiment:manyarms_decisions:rate5m
        expr: max by (job, experiment) (rate(manyarms_experiment_decisions_total[5m]))
      - record: experiment_status:manyarms_feedback:rate5m
        expr: max by (job, experiment, status) (rate(manyarms_experiment_feedback_total[5m]))
      - record: experiment:manyarms_decisions:max
        expr: max by (job, experiment) (manyarms_experiment_decisions_total)
      - record: experiment:manyarms_regret:max
        expr: max by (job, experiment) (manyarms_regret)
      - record: experiment:manyarms_regret_lower_bound:max
        expr: max by (job, experiment) (manyarms_regret_bound{bound="lower"})
      - record: experiment:manyarms_lift:max
        expr: max by (job, experiment) (manyarms_lift)
      - record: job:manyarms_fallbacks:rate5m
        expr: sum by (job) (rate(manyarms_fallbacks_total[5m]))
      - record: route:manyarms_request_duration_seconds:p99_5m
        expr: |
          histogram_quantile(0.99,
            sum by (job, route, le) (rate(manyarms_request_duration_seconds_bucket[5m])))
