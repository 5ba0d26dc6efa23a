# promtool test rules deploy/prometheus/alerts_test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: a healthy run is quiet, through a restart and a scale-down
    interval: 1m
    input_series:
      - { series: 'up{job="onstage"}', values: 1x20 0 1x20 }
      - { series: onstage_updates_total, values: 0+100x20 _ 1950+100x20 }
      - { series: 'onstage_actors{state="lost"}', values: 0x41 }
      - { series: 'onstage_actors{state="left"}', values: 0x30 3x11 }
      - { series: onstage_policy_lag, values: 0.2x20 _ 1x20 }
    promql_expr_test:
      - { expr: "count_over_time(ALERTS{alertstate='firing'}[1h])", eval_time: 41m, exp_samples: [] }
  - name: each fault fires its alert
    interval: 1m
    input_series:
      - { series: 'up{job="onstage"}', values: 1x35 0x5 }
      - { series: onstage_updates_total, values: 0+100x30 3000x10 }
      - { series: 'onstage_actors{state="lost"}', values: 0x30 1x10 }
      - { series: onstage_policy_lag, values: 2x30 6x10 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - { labels: '{alertname="OnstageLearnerDown"}', value: 1 }
          - { labels: '{alertname="OnstageRunStalled"}', value: 1 }
          - { labels: '{alertname="OnstageActorsLost"}', value: 1 }
          - { labels: '{alertname="OnstageLagRising"}', value: 1 }
