# promtool test rules alerts.test.yaml
rule_files: [alerts.yaml]
tests:
  - name: a failover is quiet, and a lasting lack of a leader is not
    interval: 1m
    input_series:
      - {series: 'fairlead_leader{pod="a"}', values: 1x4 0x30}
      - {series: 'fairlead_leader{pod="b"}', values: 0x6 1x7 0x20}
    alert_rule_test:
      - {alertname: FairleadNoLeader, eval_time: 6m}
      - {alertname: FairleadSeveralLeaders, eval_time: 14m}
      - alertname: FairleadNoLeader
        eval_time: 21m
        exp_alerts: &no-leader
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No replica leads, so backends are not updated and gated rollouts wait."}

  - name: nothing is scraped
    interval: 1m
    alert_rule_test:
      - {alertname: FairleadNoLeader, eval_time: 6m, exp_alerts: *no-leader}

  - name: two leaders
    interval: 1m
    input_series:
      - {series: 'fairlead_leader{pod="a"}', values: 1x10}
      - {series: 'fairlead_leader{pod="b"}', values: 1x10}
    alert_rule_test:
      - alertname: FairleadSeveralLeaders
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: 2 replicas lead at once. Look for a second installation.}

  - name: one provider of two is in trouble
    interval: 1m
    input_series:
      - {series: 'fairlead_provider_ready{provider="bad"}', values: 0x70}
      - {series: 'fairlead_provider_ready{provider="good"}', values: 1x70}
      - {series: 'fairlead_cloud_calls_total{provider="bad", result="ok"}', values: 0+8x70}
      - {series: 'fairlead_cloud_calls_total{provider="bad", result="throttled"}', values: 0+2x70}
      - {series: 'fairlead_cloud_calls_total{provider="good", result="ok"}', values: 0+98x70}
      - {series: 'fairlead_cloud_calls_total{provider="good", result="throttled"}', values: 0+2x70}
      - {series: 'fairlead_quota_used{provider="bad", quota="instances"}', values: 54x70}
      - {series: 'fairlead_quota_limit{provider="bad", quota="instances"}', values: 60x70}
      - {series: 'fairlead_quota_used{provider="good", quota="instances"}', values: 53x70}
      - {series: 'fairlead_quota_limit{provider="good", quota="instances"}', values: 60x70}
      - {series: 'fairlead_quota_used{provider="good", quota="backendsPerInstance"}', values: 900x70}
      - {series: 'fairlead_drift_repairs_total{provider="bad"}', values: 0+1x70}
      - {series: 'fairlead_drift_repairs_total{provider="good"}', values: 0 3x70}
      - {series: 'fairlead_orphans{provider="bad"}', values: 2x70}
      - {series: 'fairlead_orphans{provider="good"}', values: 0x70}
    alert_rule_test:
      - alertname: FairleadProviderNotReady
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, provider: bad}
            exp_annotations: {summary: Provider bad cannot use its cloud. See kubectl get lbproviders.}
      - alertname: FairleadCloudThrottling
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, provider: bad}
            exp_annotations: {summary: The cloud throttles over a tenth of the calls of bad. Lower its limits.}
      - alertname: FairleadQuotaNearlyUsed
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, provider: bad, quota: instances}
            exp_annotations: {summary: Provider bad uses 90% of its quota instances.}
      - alertname: FairleadRecurringDrift
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: warning, provider: bad}
            exp_annotations: {summary: Something keeps changing the instances of bad. Look for another controller.}
      - alertname: FairleadOrphans
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: info, provider: bad}
            exp_annotations: {summary: "Instances of bad with no Service: 2. See fairlead orphans."}

  - name: Services that wait on purpose, or briefly, are quiet
    interval: 1m
    input_series:
      - {series: 'fairlead_services{ready="True", reason="Ready"}', values: 9x20}
      - {series: 'fairlead_services{ready="False", reason="Paused"}', values: 1x20}
      - {series: 'fairlead_services{ready="False", reason="VendorControlled"}', values: 1x20}
      - {series: 'fairlead_services{ready="False", reason="Provisioning"}', values: _x14 4x6}
      - {series: 'fairlead_services{ready="False", reason="PortConflict"}', values: 2x20}
    alert_rule_test:
      - alertname: FairleadServicesNotReady
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, reason: PortConflict}
            exp_annotations: {summary: "Services in PortConflict: 2. Their conditions say what to do."}

  - name: a Service with no pod pages nobody, and one with no way to its pods does
    interval: 1m
    input_series:
      - {series: 'fairlead_serving{provider="a", serving="True", reason="Serving"}', values: 9x70}
      - {series: 'fairlead_serving{provider="a", serving="False", reason="NoEndpoints"}', values: 3x70}
      - {series: 'fairlead_serving{provider="a", serving="False", reason="NoEligibleNodes"}', values: 1x70}
    alert_rule_test:
      - alertname: FairleadNotServing
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, provider: a, reason: NoEligibleNodes}
            exp_annotations: {summary: "Bindings of a that answer no request, for NoEligibleNodes: 1."}
      - alertname: FairleadNoEndpoints
        eval_time: 61m
        exp_alerts:
          - exp_labels: {severity: info, provider: a}
            exp_annotations: {summary: "Bindings of a whose Service has no ready pod: 3."}

  - name: one controller of two is in trouble
    interval: 1m
    input_series:
      - {series: 'fairlead_reconcile_total{controller="instance", result="error"}', values: 0+1x20}
      - {series: 'fairlead_reconcile_total{controller="instance", result="success"}', values: 0+2x20}
      - {series: 'fairlead_reconcile_total{controller="service", result="error"}', values: 0+1x20}
      - {series: 'fairlead_reconcile_total{controller="service", result="conflict"}', values: 0+9x20}
      - {series: 'fairlead_queue_wait_seconds_bucket{controller="instance", le="60"}', values: 0+5x20}
      - {series: 'fairlead_queue_wait_seconds_bucket{controller="instance", le="300"}', values: 0+10x20}
      - {series: 'fairlead_queue_wait_seconds_bucket{controller="instance", le="+Inf"}', values: 0+10x20}
      - {series: 'fairlead_queue_wait_seconds_bucket{controller="service", le="60"}', values: 0+19x20}
      - {series: 'fairlead_queue_wait_seconds_bucket{controller="service", le="300"}', values: 0+20x20}
      - {series: 'fairlead_queue_wait_seconds_bucket{controller="service", le="+Inf"}', values: 0+20x20}
    alert_rule_test:
      - alertname: FairleadReconcileErrors
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, controller: instance}
            exp_annotations: {summary: Over a quarter of the instance passes fail. See the leader's log.}
      - alertname: FairleadQueueSlow
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, controller: instance}
            exp_annotations:
              summary: Work waits over a minute in the instance queue. Raise the call limits, or resync less often.
