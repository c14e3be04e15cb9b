{{- if .Values.admission.enabled }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: fairlead
  labels: {{- include "fairlead.labels" . | nindent 4 }}
spec: {{- .Files.Get "admission-policy.yaml" | nindent 2 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: fairlead
  labels: {{- include "fairlead.labels" . | nindent 4 }}
spec:
  policyName: fairlead
  # Every provider. With none, no Service is Fairlead's.
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
  validationActions: [{{ .Values.admission.action }}]
---
# The operator would undo such an edit. This tells its author at once.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: fairlead-bindings
  labels: {{- include "fairlead.labels" . | nindent 4 }}
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - {apiGroups: [fairlead.dev], apiVersions: ["*"], resources: [loadbalancerbindings], operations: [UPDATE]}
  matchConditions:
    - name: projected
      expression: has(oldObject.spec.service.uid)
    - name: not-the-operator
      expression: request.userInfo.username != "system:serviceaccount:{{ .Release.Namespace }}:fairlead"
    # `fairlead release` runs with a person's credentials.
    - name: not-a-command
      expression: request.options.?fieldManager.orValue("") != "fairlead"
  validations:
    - expression: object.spec == oldObject.spec
      messageExpression: '"Fairlead writes this binding; edit Service " + oldObject.spec.service.name + " instead"'
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: fairlead-bindings
  labels: {{- include "fairlead.labels" . | nindent 4 }}
spec:
  policyName: fairlead-bindings
  validationActions: [Deny]
{{- end }}
