{{/* Objects have fixed names, so Helm refuses a second release: two operators would fight. */}}

{{- define "fairlead.selector" -}}
app.kubernetes.io/name: fairlead
{{- end }}

{{- define "fairlead.labels" -}}
{{ include "fairlead.selector" . }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* The audience of each token file that a provider with workload identity reads, as YAML. */}}
{{- define "fairlead.tokens" -}}
{{- $audiences := dict "alibaba-slb" "sts.aliyuncs.com" "alibaba-nlb" "sts.aliyuncs.com" "alibaba-elb" "sts.aliyuncs.com" "volcengine-clb" "sts.volcengine.com" }}
{{- $tokens := dict }}
{{- range $name, $spec := .Values.providers }}
  {{- with $spec.credentials.workloadIdentity }}
    {{- $audience := get $audiences $spec.type | required (printf "providers.%s: %s has no workload identity" $name $spec.type) }}
    {{- $file := .token | default $name }}
    {{- if ne $audience (get $tokens $file | default $audience) }}
      {{- fail (printf "providers.%s: the token %s is already for another vendor" $name $file) }}
    {{- end }}
    {{- $_ := set $tokens $file $audience }}
  {{- end }}
{{- end }}
{{- toYaml $tokens }}
{{- end }}

{{/* Not empty if there is a webhook. A dry run changes no Service and no Pod. */}}
{{- define "fairlead.webhook" -}}
{{- if and (.Values.webhook).enabled (not .Values.dryRun) }}yes{{ end }}
{{- end }}
