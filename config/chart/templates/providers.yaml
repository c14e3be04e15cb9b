{{- range $name, $spec := .Values.providers }}
{{- /* Helm passes on a null that replaces a value of an earlier file. */}}
{{- $credentials := dict }}
{{- range $source, $settings := $spec.credentials }}
  {{- if kindIs "map" $settings }}{{ $_ := set $credentials $source $settings }}{{ end }}
{{- end }}
{{- if ne (len $credentials) 1 }}
  {{- fail (printf "providers.%s.credentials: set exactly one source, and any other to null" $name) }}
{{- end }}
{{- if and $spec.assignClass (not ($.Values.webhook).enabled) }}
  {{- fail (printf "providers.%s.assignClass: needs webhook.enabled" $name) }}
{{- end }}
---
apiVersion: fairlead.dev/v1alpha1
kind: LoadBalancerProvider
metadata:
  name: {{ quote $name }}
  labels: {{- include "fairlead.labels" $ | nindent 4 }}
  annotations:
    # Teardown, `fairlead release` and a reinstall all need the provider after an uninstall.
    helm.sh/resource-policy: keep
spec: {{- set (deepCopy $spec) "credentials" $credentials | toYaml | nindent 2 }}
{{- end }}
