# Each alert has a section of the same name in docs/runbook.md, and a case in alerts.test.yml.
groups:
  - name: cinesr
    rules:
      - alert: CinesrDown
        expr: up{job="cinesr"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The node does not answer, so scanners cannot send to it.

      - alert: CinesrNotReady
        expr: cinesr_ready == 0 unless cinesr_workers == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The node cannot use its database, its broker or its disk.

      - alert: CinesrNoWorker
        expr: cinesr_workers == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No worker is running, so series are kept but not sharpened.

      - alert: CinesrDestinationDown
        expr: cinesr_destination_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The destination {{ $labels.destination }} is down, and its series are waiting.

      - alert: CinesrJobStuck
        expr: cinesr_oldest_job_age_seconds{state=~"receiving|processing|sending"} > 1800
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: A job is still {{ $labels.state }} after 30 minutes.

      - alert: CinesrJobNeedsDecision
        expr: cinesr_jobs{state=~"held|failed"} > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Jobs have stayed {{ $labels.state }} for 30 minutes.

      - alert: CinesrFidelityHold
        expr: cinesr_fidelity_holds > 0
        labels: {severity: warning}
        annotations:
          summary: A result departed from what the scanner measured, and was not sent.

      # Near the reserve, or on course to reach it within a day. The offset keeps a new node's
      # first few studies from making a trend.
      - alert: CinesrDiskFilling
        expr: >-
          cinesr_disk_free_bytes < 5 * cinesr_disk_reserve_bytes
          or (predict_linear(cinesr_disk_free_bytes[6h], 24 * 3600) < cinesr_disk_reserve_bytes
              and cinesr_disk_free_bytes offset 1h)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The spool's disk is filling; at min_free_mb the node refuses images.
