# Example rules for `run --metrics-port` and `serve`. Scrape them as the jobs named below.
groups:
  - name: fourier-beam-job
    rules:
      - alert: FourierBeamDown
        expr: up{job=~"fourier-beam-(run|serve)"} == 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.instance }} does not answer."
      # One incident may trip several checks, but raises only one of these two alerts.
      - alert: FourierBeamBadLabels
        expr: topk by (job, instance) (1, fourier_beam_incidents{kind=~"label_(rate|mean|zeros|range|stuck)"} > 0)
        labels: {severity: page}
        annotations:
          summary: "The labels look wrong ({{ $labels.kind }}); see alarms/."
      - alert: FourierBeamStreamChanged
        expr: >-
          max without (kind) (fourier_beam_incidents{kind!="published_loss"}) > 0
          unless max without (kind) (fourier_beam_incidents{kind=~"label_(rate|mean|zeros|range|stuck)"}) > 0
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: The stream is not as usual; see alarms/.
      - alert: FourierBeamPublishesWorse
        expr: fourier_beam_incidents{kind="published_loss"} > 0
        labels: {severity: ticket}
        annotations:
          summary: The model is behind the events, and what it publishes has over 10% more loss.
      # The guard follows event time, which stands still while nothing comes.
      - alert: FourierBeamSilent
        expr: increase(fourier_beam_predicted_total[30m]) == 0
        for: 5m
        labels: {severity: page}
        annotations:
          summary: No event has been predicted for half an hour.
      - alert: FourierBeamBehind
        expr: fourier_beam_lag_seconds > 300
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: Messages wait over five minutes.
      - alert: FourierBeamRejects
        expr: rate(fourier_beam_rejected_total[15m]) > 0.01 * rate(fourier_beam_predicted_total[15m])
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: Over 1% of rows are rejected; see rejected/.
  - name: fourier-beam-server
    rules:
      - alert: FourierBeamStaleModel
        expr: time() - fourier_beam_model_loaded_timestamp_seconds > 3600
        labels: {severity: ticket}
        annotations:
          summary: The server has loaded no checkpoint for an hour.
      - alert: FourierBeamSlowAnswers
        expr: histogram_quantile(0.99, sum by (le, model) (rate(fourier_beam_request_seconds_bucket[5m]))) > 0.01
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: One answer in a hundred takes over 10 ms.
      - alert: FourierBeamUnscored
        expr: rate(fourier_beam_unscored_instances_total[5m]) > 0.01 * rate(fourier_beam_instances_total[5m])
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: Over 1% of instances get a reason and no prediction.
      - alert: FourierBeamFeatureless
        expr: rate(fourier_beam_featureless_instances_total[5m]) > 0.01 * rate(fourier_beam_instances_total[5m])
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: Over 1% of instances have none of the model's features; see the server's log.
