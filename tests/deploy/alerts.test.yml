# For `promtool test rules`. Each alert has a case that sets it off and a near miss that must not.
rule_files:
  - ../../deploy/prometheus/recording.yml
  - ../../deploy/prometheus/alerts.yml
evaluation_interval: 1m
group_eval_order: [manyarms-recording, manyarms-service, manyarms-experiments]

tests:
  - name: an outage, and not a blip
    interval: 1m
    input_series:
      - {series: 'up{job="manyarms", instance="a"}', values: 1 0 0 0}
      - {series: 'up{job="manyarms", instance="b"}', values: 1 1 1 0}
      - {series: 'up{job="other", instance="c"}', values: 0 0 0 0}
      - {series: 'manyarms_store_up{job="manyarms", instance="a"}', values: 1 1 0 0}
      - {series: 'manyarms_store_up{job="manyarms", instance="b"}', values: 1 0 1 0}
    alert_rule_test:
      - alertname: ManyarmsReplicaDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, job: manyarms, instance: a}
            exp_annotations:
              summary: a cannot be scraped
              runbook: docs/operations/runbook.md#manyarmsreplicadown
      - alertname: ManyarmsStoreDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, job: manyarms, instance: a}
            exp_annotations:
              summary: a cannot reach or write to Redis, so it falls back and refuses feedback
              runbook: docs/operations/runbook.md#manyarmsstoredown

  - name: a replica that stays away, and not the pause after a failover
    interval: 1m
    input_series:
      - {series: 'manyarms_store_condition{job="lasting", condition="replica_missing"}', values: 0 1 1 1}
      - {series: 'manyarms_store_condition{job="brief", condition="replica_missing"}', values: 0 1 0 1}
      - {series: 'manyarms_store_condition{job="lasting", condition="loading"}', values: 1 1 1 1}
    alert_rule_test:
      - alertname: ManyarmsStoreTrouble
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, job: lasting, condition: replica_missing}
            exp_annotations:
              summary: Redis's condition is replica_missing; /readyz and the log say more
              runbook: docs/operations/runbook.md#manyarmsstoretrouble

  - name: lasting fallbacks of two replicas add up, and one burst passes
    interval: 1m
    input_series:
      - {series: 'manyarms_fallbacks_total{job="lasting", instance="a"}', values: 0+60x20}
      - {series: 'manyarms_fallbacks_total{job="lasting", instance="b"}', values: 0+120x20}
      - {series: 'manyarms_fallbacks_total{job="burst", instance="a"}', values: 0x12 5000x8}
    alert_rule_test:
      - alertname: ManyarmsFallbacks
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: lasting}
            exp_annotations:
              summary: 3 choices a second are answered without Redis
              runbook: docs/operations/runbook.md#manyarmsfallbacks

  - name: 2% of choices are slow, but only 0.5% of feedback, and a scrape may be
    interval: 1m
    input_series:
      - {series: 'manyarms_request_duration_seconds_bucket{job="j", route="/choose", le="0.1"}', values: 0+980x20}
      - {series: 'manyarms_request_duration_seconds_bucket{job="j", route="/choose", le="0.25"}', values: 0+1000x20}
      - {series: 'manyarms_request_duration_seconds_bucket{job="j", route="/choose", le="+Inf"}', values: 0+1000x20}
      - {series: 'manyarms_request_duration_seconds_bucket{job="j", route="/feedback", le="0.1"}', values: 0+995x20}
      - {series: 'manyarms_request_duration_seconds_bucket{job="j", route="/feedback", le="0.25"}', values: 0+1000x20}
      - {series: 'manyarms_request_duration_seconds_bucket{job="j", route="/feedback", le="+Inf"}', values: 0+1000x20}
      - {series: 'manyarms_request_duration_seconds_bucket{job="j", route="/metrics", le="1"}', values: 0+4x20}
      - {series: 'manyarms_request_duration_seconds_bucket{job="j", route="/metrics", le="+Inf"}', values: 0+4x20}
    alert_rule_test:
      - alertname: ManyarmsSlow
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: j, route: /choose}
            exp_annotations:
              summary: The slowest 1% of /choose take over 175ms
              runbook: docs/operations/runbook.md#manyarmsslow

  - name: memory
    interval: 1m
    input_series:
      - {series: 'manyarms_store_memory_ratio{job="roomy", instance="a"}', values: 0.7x20}
      - {series: 'manyarms_store_memory_ratio{job="roomy", instance="b"}', values: 0.7x20}
      - {series: 'manyarms_store_memory_ratio{job="held", instance="a"}', values: 0.8x20}
      - {series: 'manyarms_store_memory_ratio{job="filling", instance="a"}', values: 0.7x10 0.9x10}
    alert_rule_test:
      - alertname: ManyarmsStoreCrowded
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: held}
            exp_annotations:
              summary: Redis is 80% full; from 80% the log is dropped early
              runbook: docs/operations/runbook.md#manyarmsstorecrowded
      - alertname: ManyarmsStoreFull
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical, job: filling}
            exp_annotations:
              summary: Redis is 90% full; from 90% new decisions fall back
              runbook: docs/operations/runbook.md#manyarmsstorefull

  - name: rewards stop, are rare, end with the traffic, or never came
    interval: 1m
    input_series:
      - {series: 'manyarms_experiment_decisions_total{job="j", experiment="broken"}', values: 0+100x180}
      - {series: 'manyarms_experiment_feedback_total{job="j", experiment="broken", status="applied"}', values: 0+5x120 600x60}
      - {series: 'manyarms_experiment_decisions_total{job="j", experiment="well"}', values: 0+100x180}
      - {series: 'manyarms_experiment_feedback_total{job="j", experiment="well", status="applied"}', values: 0+5x180}
      - {series: 'manyarms_experiment_decisions_total{job="j", experiment="rare"}', values: 0+100x180}
      - {series: 'manyarms_experiment_feedback_total{job="j", experiment="rare", status="applied"}', values: 0x60 3x120}
      - {series: 'manyarms_experiment_decisions_total{job="j", experiment="ended"}', values: 0+100x120 12000x60}
      - {series: 'manyarms_experiment_feedback_total{job="j", experiment="ended", status="applied"}', values: 0+5x120 600x60}
      - {series: 'manyarms_experiment_decisions_total{job="j", experiment="unwired"}', values: 0+100x180}
      - {series: 'manyarms_experiment_feedback_total{job="j", experiment="unwired", status="applied"}', values: 0x180}
    alert_rule_test:
      - {alertname: ManyarmsFeedbackStopped, eval_time: 145m}
      - alertname: ManyarmsFeedbackStopped
        eval_time: 165m
        exp_alerts:
          - exp_labels: {severity: critical, job: j, experiment: broken}
            exp_annotations:
              summary: broken makes decisions, but its rewards have stopped
              runbook: docs/operations/runbook.md#manyarmsfeedbackstopped
      - alertname: ManyarmsFeedbackMissing
        eval_time: 165m
        exp_alerts:
          - exp_labels: {severity: warning, job: j, experiment: unwired}
            exp_annotations:
              summary: unwired has made 10,000 decisions and never had a reward
              runbook: docs/operations/runbook.md#manyarmsfeedbackmissing

  - name: a tenth is late and a fifth refused; two replicas report the same, and a few are no cause
    interval: 1m
    input_series:
      - {series: 'manyarms_experiment_feedback_total{job="j", instance="a", experiment="bad", status="applied"}', values: 0+70x90}
      - {series: 'manyarms_experiment_feedback_total{job="j", instance="a", experiment="bad", status="late"}', values: 0+10x90}
      - {series: 'manyarms_experiment_feedback_total{job="j", instance="b", experiment="bad", status="late"}', values: 0+10x90}
      - {series: 'manyarms_experiment_feedback_total{job="j", instance="a", experiment="bad", status="refused"}', values: 0+20x90}
      - {series: 'manyarms_experiment_feedback_total{job="j", instance="a", experiment="bad", status="duplicate"}', values: 0+900x90}
      - {series: 'manyarms_experiment_feedback_total{job="j", instance="a", experiment="well", status="applied"}', values: 0+92x90}
      - {series: 'manyarms_experiment_feedback_total{job="j", instance="a", experiment="well", status="late"}', values: 0+4x90}
      - {series: 'manyarms_experiment_feedback_total{job="j", instance="a", experiment="well", status="refused"}', values: 0+4x90}
      - {series: 'manyarms_experiment_feedback_total{job="j", instance="a", experiment="few", status="late"}', values: 0x50 3x40}
    alert_rule_test:
      - alertname: ManyarmsFeedbackLate
        eval_time: 90m
        exp_alerts:
          - exp_labels: {severity: warning, job: j, experiment: bad}
            exp_annotations:
              summary: 10% of the feedback for bad is too late to count
              runbook: docs/operations/runbook.md#manyarmsfeedbacklate
      - alertname: ManyarmsFeedbackRefused
        eval_time: 90m
        exp_alerts:
          - exp_labels: {severity: warning, job: j, experiment: bad}
            exp_annotations:
              summary: 20% of the feedback for bad is refused
              runbook: docs/operations/runbook.md#manyarmsfeedbackrefused

  - name: regret is linear; not so one that slows, may be chance, or is the cost of a holdout
    interval: 5m
    input_series:
      - {series: 'manyarms_experiment_decisions_total{job="j", experiment="stuck"}', values: 0+500x156}
      - {series: 'manyarms_regret{job="j", experiment="stuck"}', values: 0+10x156}
      - {series: 'manyarms_regret_bound{job="j", experiment="stuck", bound="lower"}', values: 0+5x156}
      - {series: 'manyarms_lift{job="j", experiment="stuck"}', values: 0.001x156}
      - {series: 'manyarms_experiment_decisions_total{job="j", experiment="slowing"}', values: 0+500x156}
      - {series: 'manyarms_regret{job="j", experiment="slowing"}', values: 0+10x72 725+5x83}
      - {series: 'manyarms_regret_bound{job="j", experiment="slowing", bound="lower"}', values: 0+2x156}
      - {series: 'manyarms_experiment_decisions_total{job="j", experiment="chance"}', values: 0+500x156}
      - {series: 'manyarms_regret{job="j", experiment="chance"}', values: 0+10x156}
      - {series: 'manyarms_regret_bound{job="j", experiment="chance", bound="lower"}', values: 0x156}
      - {series: 'manyarms_experiment_decisions_total{job="j", experiment="holdout"}', values: 0+500x156}
      - {series: 'manyarms_regret{job="j", experiment="holdout"}', values: 0+10x156}
      - {series: 'manyarms_regret_bound{job="j", experiment="holdout", bound="lower"}', values: 0+5x156}
      - {series: 'manyarms_lift{job="j", experiment="holdout"}', values: 0.18x156}
    alert_rule_test:
      - alertname: ManyarmsRegretLinear
        eval_time: 13h
        exp_alerts:
          - exp_labels: {severity: warning, job: j, experiment: stuck}
            exp_annotations:
              summary: stuck loses 0.02 a decision, and is not improving
              runbook: docs/operations/runbook.md#manyarmsregretlinear
