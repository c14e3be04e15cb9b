image:
  # A published chart names the repository that it was published with.
  repository: fairlead
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# One leads, and the others stand by with full caches.
replicas: 2

# The spec of each LoadBalancerProvider, by name. Helm never deletes one: use kubectl for that.
providers: {}

# Tells this cluster's owner tags from others'. Never change it. Default: derived from the UID of kube-system.
clusterId: ""
# Who makes PoolServices: "off", own, or openyurt for yurt-manager.
pools: "off"
# How often each instance is read in full and repaired.
resync: 10m
# Run one replica that logs its plans and writes nothing.
dryRun: false
log:
  # json or text.
  format: json
  # A RUST_LOG filter, such as info,fairlead_cloud_client=debug.
  filter: ""

crds:
  # Install NodePool and PoolService, for `pools: own` on a cluster without OpenYurt.
  openyurt: false

# Gives new Services their class under a provider's assignClass, and Pods in labelled namespaces their gates.
webhook:
  enabled: true
  # Each replica makes its own certificate, and replaces it halfway.
  certificateLife: 24h

# Check annotations when a Service is applied, and refuse edits to the operator's bindings.
admission:
  enabled: true
  # For annotations: Warn or Deny.
  action: Warn

# Both need the Prometheus Operator, and the labels that your Prometheus selects.
serviceMonitor:
  enabled: false
  labels: {}
  interval: 30s
alerts:
  enabled: false
  labels: {}

resources:
  requests: {cpu: 50m, memory: 128Mi}
# Further variables, such as HTTPS_PROXY.
env: []
podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {kubernetes.io/os: linux}
tolerations: []
# Without a podAntiAffinity of your own, replicas prefer different nodes.
affinity: {}
