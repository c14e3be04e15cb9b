{{- if include "fairlead.webhook" . }}
{{- $elsewhere := dict "key" "kubernetes.io/metadata.name" "operator" "NotIn" "values" (list .Release.Namespace) | toJson }}
apiVersion: v1
kind: Service
metadata:
  name: fairlead-webhook
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "fairlead.labels" . | nindent 4 }}
    app.kubernetes.io/component: webhook
spec:
  selector: {{- include "fairlead.selector" . | nindent 4 }}
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
---
# The operator fills in each caBundle. Since the chart has none, an upgrade or a sync leaves them alone.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: fairlead
  labels: {{- include "fairlead.labels" . | nindent 4 }}
webhooks:
  - name: services.fairlead.dev
    admissionReviewVersions: [v1]
    clientConfig:
      service: {namespace: {{ .Release.Namespace | quote }}, name: fairlead-webhook, path: /services}
    failurePolicy: Ignore
    sideEffects: None
    timeoutSeconds: 5
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [services], operations: [CREATE, UPDATE]}
    namespaceSelector:
      matchExpressions: [{{ $elsewhere }}]
    matchConditions:
      - name: load-balancer-with-no-class
        expression: object.spec.type == "LoadBalancer" && !has(object.spec.loadBalancerClass)
      - name: new-or-about-to-lose-what-fairlead-added
        expression: >-
          oldObject == null || oldObject.spec.type != "LoadBalancer"
          || oldObject.spec.?loadBalancerClass.orValue("").startsWith("fairlead.dev/")
          || oldObject.metadata.?annotations[?"service.beta.kubernetes.io/class"].orValue("") == "fairlead"
          && !object.metadata.?annotations[?"service.beta.kubernetes.io/class"].hasValue()
  - name: pods.fairlead.dev
    admissionReviewVersions: [v1]
    clientConfig:
      service: {namespace: {{ .Release.Namespace | quote }}, name: fairlead-webhook, path: /pods}
    failurePolicy: Ignore
    sideEffects: None
    timeoutSeconds: 5
    # Another webhook may add the labels that a Service selects.
    reinvocationPolicy: IfNeeded
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    namespaceSelector:
      matchLabels: {fairlead.dev/readiness-gates: inject}
      matchExpressions: [{{ $elsewhere }}]
    matchConditions:
      - name: has-labels
        expression: has(object.metadata.labels)
---
# While the webhook is down, this refuses the Services that it would have given a class, and says why.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: fairlead-class
  labels: {{- include "fairlead.labels" . | nindent 4 }}
spec: {{- .Files.Get "class-policy.yaml" | nindent 2 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: fairlead-class
  labels: {{- include "fairlead.labels" . | nindent 4 }}
spec:
  policyName: fairlead-class
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
  matchResources:
    namespaceSelector:
      matchExpressions: [{{ $elsewhere }}]
  validationActions: [Deny]
{{- end }}
