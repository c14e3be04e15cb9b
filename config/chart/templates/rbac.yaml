apiVersion: v1
kind: ServiceAccount
metadata:
  name: fairlead
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "fairlead.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fairlead
  labels: {{- include "fairlead.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [namespaces, nodes], verbs: [list, watch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
  - {apiGroups: [""], resources: [services], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [services/status], verbs: [patch]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
  - {apiGroups: [fairlead.dev], resources: [loadbalancerproviders], verbs: [list, watch, patch]}
  - {apiGroups: [fairlead.dev], resources: [loadbalancerbindings], verbs: [get, list, watch, create, update, patch, delete]}
  - {apiGroups: [fairlead.dev], resources: [loadbalancerproviders/status, loadbalancerbindings/status], verbs: [update]}
  # Bindings that go because their CRD does must not take their instances along.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [loadbalancerbindings.fairlead.dev]
    verbs: [get, list, watch]
  # Readiness gates.
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  {{- if include "fairlead.webhook" . }}
  # The webhook reads a namespace that is too new for its cache, and publishes its certificates.
  - {apiGroups: [""], resources: [namespaces], verbs: [get]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [fairlead]
    verbs: [list, watch, patch]
  {{- end }}
  {{- if ne .Values.pools "off" }}
  # The CRD says which version of NodePool to read, and whether the pools are going because it is.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [nodepools.apps.openyurt.io]
    verbs: [get, list, watch]
  - {apiGroups: [apps.openyurt.io], resources: [nodepools], verbs: [list, watch]}
  - {apiGroups: [network.openyurt.io], resources: [poolservices], verbs: [get, list, watch, patch]}
  - {apiGroups: [network.openyurt.io], resources: [poolservices/status], verbs: [patch]}
  {{- end }}
  {{- if eq .Values.pools "own" }}
  - {apiGroups: [network.openyurt.io], resources: [poolservices], verbs: [create, delete]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: fairlead
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "fairlead.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [list, watch]}
  # RBAC cannot limit a create to one name.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [fairlead], verbs: [get, update]}
{{- range $kind := list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: fairlead
  {{- if eq $kind "Role" }}
  namespace: {{ $.Release.Namespace | quote }}
  {{- end }}
  labels: {{- include "fairlead.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: fairlead}
subjects:
  - {kind: ServiceAccount, name: fairlead, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
---
# Whoever may view a namespace may read its bindings. No built-in role for a namespace may write them.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fairlead-view
  labels:
    {{- include "fairlead.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - {apiGroups: [fairlead.dev], resources: [loadbalancerbindings], verbs: [get, list, watch]}
