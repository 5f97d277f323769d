# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
tests:
  - name: a node that stops answering
    interval: 1m
    input_series:
      - {series: 'up{job="cinesr"}', values: 1 1 0x5}
      - {series: 'up{job="other"}', values: 0x7}
    alert_rule_test:
      - {alertname: CinesrDown, eval_time: 3m}
      - alertname: CinesrDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, job: cinesr}
            exp_annotations: {summary: "The node does not answer, so scanners cannot send to it."}

  - name: a lost database, which takes cinesr_workers with it
    interval: 1m
    input_series:
      - {series: cinesr_ready, values: 1 1 0x5}
      - {series: cinesr_workers, values: 1 1 stale}
    alert_rule_test:
      - {alertname: CinesrNoWorker, eval_time: 4m}
      - alertname: CinesrNotReady
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "The node cannot use its database, its broker or its disk."}

  - name: a worker that restarts, and later is gone
    interval: 1m
    input_series:
      - {series: cinesr_ready, values: 1 0 1 0x5}
      - {series: cinesr_workers, values: 1 0 1 0x5}
    alert_rule_test:
      - {alertname: CinesrNoWorker, eval_time: 3m}
      - {alertname: CinesrNotReady, eval_time: 5m}
      - alertname: CinesrNoWorker
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No worker is running, so series are kept but not sharpened."}

  - name: one destination of two down, then back
    interval: 1m
    input_series:
      - {series: 'cinesr_destination_up{destination="pacs"}', values: 1 0 0 0 1}
      - {series: 'cinesr_destination_up{destination="lab"}', values: 1x4}
    alert_rule_test:
      - alertname: CinesrDestinationDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, destination: pacs}
            exp_annotations: {summary: "The destination pacs is down, and its series are waiting."}
      - {alertname: CinesrDestinationDown, eval_time: 4m}

  - name: a job that never finishes, beside a held one
    interval: 1m
    input_series:
      - {series: 'cinesr_oldest_job_age_seconds{state="processing"}', values: 0+60x40}
      - {series: 'cinesr_oldest_job_age_seconds{state="held"}', values: 0+60x40}
      - {series: 'cinesr_jobs{state="processing"}', values: 1x40}
      - {series: 'cinesr_jobs{state="held"}', values: 1x40}
    alert_rule_test:
      - {alertname: CinesrJobStuck, eval_time: 29m}
      - {alertname: CinesrJobNeedsDecision, eval_time: 29m}
      - alertname: CinesrJobStuck
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, state: processing}
            exp_annotations: {summary: A job is still processing after 30 minutes.}
      - alertname: CinesrJobNeedsDecision
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, state: held}
            exp_annotations: {summary: Jobs have stayed held for 30 minutes.}

  - name: a fidelity hold, until someone decides
    interval: 1m
    input_series:
      - {series: cinesr_fidelity_holds, values: 0 1 0}
    alert_rule_test:
      - alertname: CinesrFidelityHold
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A result departed from what the scanner measured, and was not sent.
      - {alertname: CinesrFidelityHold, eval_time: 2m}

  - name: a disk that is low, one that falls fast, and one that falls slowly
    interval: 1m
    input_series:
      - {series: 'cinesr_disk_free_bytes{instance="low"}', values: 4000x90}
      - {series: 'cinesr_disk_free_bytes{instance="fast"}', values: 100000-100x90}
      - {series: 'cinesr_disk_free_bytes{instance="slow"}', values: 100000-10x90}
      - {series: 'cinesr_disk_reserve_bytes{instance="low"}', values: 1000x90}
      - {series: 'cinesr_disk_reserve_bytes{instance="fast"}', values: 1000x90}
      - {series: 'cinesr_disk_reserve_bytes{instance="slow"}', values: 1000x90}
    alert_rule_test:
      - alertname: CinesrDiskFilling
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, instance: low}
            exp_annotations: &filling
              summary: The spool's disk is filling; at min_free_mb the node refuses images.
      - alertname: CinesrDiskFilling
        eval_time: 80m
        exp_alerts:
          - {exp_labels: {severity: warning, instance: low}, exp_annotations: *filling}
          - {exp_labels: {severity: warning, instance: fast}, exp_annotations: *filling}
