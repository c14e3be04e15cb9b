{{- $tokens := include "fairlead.tokens" . | fromYaml }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: fairlead
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "fairlead.labels" . | nindent 4 }}
spec:
  # A dry run holds no election, so every replica would call the cloud.
  replicas: {{ ternary (min 1 .Values.replicas) .Values.replicas .Values.dryRun }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{- include "fairlead.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "fairlead.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: fairlead
      # Thousands of Services would otherwise become variables.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: fairlead
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - run
            - --namespace={{ .Release.Namespace }}
            - --pools={{ .Values.pools }}
            - --resync={{ .Values.resync }}
            - --log-format={{ .Values.log.format }}
            - --token-folder=/var/run/secrets/fairlead
            {{- with .Values.clusterId }}
            - --cluster-id={{ . }}
            {{- end }}
            {{- if include "fairlead.webhook" . }}
            - --webhook-listen=0.0.0.0:9443
            - --webhook-certificate-life={{ .Values.webhook.certificateLife }}
            {{- end }}
            {{- if .Values.dryRun }}
            - --dry-run
            {{- end }}
          env:
            {{- with .Values.log.filter }}
            - {name: RUST_LOG, value: {{ quote . }}}
            {{- end }}
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: 8080}
          {{- if include "fairlead.webhook" . }}
            - {name: webhook, containerPort: 9443}
          # A Pod that is leaving goes on answering until the API server has stopped calling it.
          lifecycle:
            preStop: {sleep: {seconds: 5}}
          {{- end }}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 10
          resources: {{- toYaml .Values.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      {{- with $tokens }}
          volumeMounts:
            - {name: tokens, mountPath: /var/run/secrets/fairlead, readOnly: true}
      volumes:
        - name: tokens
          projected:
            sources:
              {{- range $file, $audience := . }}
              - serviceAccountToken: {path: {{ quote $file }}, audience: {{ $audience }}, expirationSeconds: 3600}
              {{- end }}
      {{- end }}
      {{- range $field, $value := pick .Values "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" }}
      {{- with $value }}
      {{ $field }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      affinity:
        {{- with .Values.affinity }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
        {{- if not (hasKey (.Values.affinity | default dict) "podAntiAffinity") }}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{- include "fairlead.selector" . | nindent 20 }}
        {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: fairlead
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "fairlead.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "fairlead.selector" . | nindent 6 }}
