# A plain Prometheus rule file. `alerts.enabled` wraps it in a PrometheusRule.
groups:
  - name: fairlead
    rules:
      - alert: FairleadNoLeader
        expr: absent(fairlead_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica leads, so backends are not updated and gated rollouts wait.

      - alert: FairleadSeveralLeaders
        expr: sum(fairlead_leader) > 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} replicas lead at once. Look for a second installation."

      - alert: FairleadProviderNotReady
        expr: max by (provider) (fairlead_provider_ready) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Provider {{ $labels.provider }} cannot use its cloud. See kubectl get lbproviders.

      - alert: FairleadServicesNotReady
        expr: sum by (reason) (fairlead_services{ready="False", reason!~"Paused|VendorControlled"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Services in {{ $labels.reason }}: {{ $value }}. Their conditions say what to do."

      # A Service that is scaled to zero, still starting, or given no weight on purpose pages nobody.
      - alert: FairleadNotServing
        expr: sum by (provider, reason) (fairlead_serving{serving="False", reason!~"NoEndpoints|ZeroWeight"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Bindings of {{ $labels.provider }} that answer no request, for {{ $labels.reason }}: {{ $value }}."

      - alert: FairleadNoEndpoints
        expr: sum by (provider) (fairlead_serving{reason="NoEndpoints"}) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "Bindings of {{ $labels.provider }} whose Service has no ready pod: {{ $value }}."

      - alert: FairleadReconcileErrors
        expr: >-
          sum by (controller) (rate(fairlead_reconcile_total{result="error"}[10m]))
          / sum by (controller) (rate(fairlead_reconcile_total[10m])) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over a quarter of the {{ $labels.controller }} passes fail. See the leader's log.

      - alert: FairleadQueueSlow
        expr: histogram_quantile(0.9, sum by (controller, le) (rate(fairlead_queue_wait_seconds_bucket[10m]))) > 60
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Work waits over a minute in the {{ $labels.controller }} queue. Raise the call limits, or resync less often.

      - alert: FairleadCloudThrottling
        expr: >-
          sum by (provider) (rate(fairlead_cloud_calls_total{result="throttled"}[10m]))
          / sum by (provider) (rate(fairlead_cloud_calls_total[10m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The cloud throttles over a tenth of the calls of {{ $labels.provider }}. Lower its limits.

      - alert: FairleadQuotaNearlyUsed
        expr: max by (provider, quota) (fairlead_quota_used / fairlead_quota_limit) >= 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Provider {{ $labels.provider }} uses {{ $value | humanizePercentage }} of its quota {{ $labels.quota }}.

      # One edit in the console is mended within one window, and does not fire.
      - alert: FairleadRecurringDrift
        expr: sum by (provider) (increase(fairlead_drift_repairs_total[30m])) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Something keeps changing the instances of {{ $labels.provider }}. Look for another controller.

      - alert: FairleadOrphans
        expr: max by (provider) (fairlead_orphans) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "Instances of {{ $labels.provider }} with no Service: {{ $value }}. See fairlead orphans."
