groups:
  - name: onstage
    rules:
      - alert: OnstageLearnerDown
        expr: up{job="onstage"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The learner does not answer. If the run is not over, start it again in the same folder.
      - alert: OnstageRunStalled
        expr: changes(onstage_updates_total[5m]) == 0 and onstage_updates_total offset 5m
        labels: { severity: critical }
        annotations:
          summary: The learner has made no update for 5 minutes. `onstage status` says what it waits for.
      - alert: OnstageActorsLost
        expr: onstage_actors{state="lost"} > 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: Actors have gone silent without leaving. `onstage status` names them.
      - alert: OnstageLagRising
        # Over twice what it was before, and by more than chance would move a small lag.
        expr: |
          avg_over_time(onstage_policy_lag[2m])
            > 2 * avg_over_time(onstage_policy_lag[30m] offset 10m) + 1
        for: 3m
        labels: { severity: warning }
        annotations:
          summary: Batches are twice as old as they were. Look for slow actors, or use larger batches.
