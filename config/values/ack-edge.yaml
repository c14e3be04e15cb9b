# Alibaba Cloud ACK Edge, beside its edge controller manager. Fill in the empty values.
# For SLB Services in the same cluster, pass ack.yaml too.

# yurt-manager makes the PoolServices. Without its load-balancer-set-controller, use `own`.
pools: openyurt

# The operator belongs beside the API server, not at a site that can be cut off.
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions:
            - {key: alibabacloud.com/is-edge-worker, operator: NotIn, values: ["true"]}
            - {key: openyurt.io/is-edge-worker, operator: NotIn, values: ["true"]}

providers:
  elb:
    type: alibaba-elb
    # The cluster's region. Each NodePool names its own site and network.
    region: ""
    # The ACK cluster ID.
    vendorClusterId: ""
    credentials:
      secretRef: {name: cloud-keys}
    # New LoadBalancer Services with a pool selector and no class become Fairlead's.
    assignClass: true
    # Only where the vendor's ELB controller is off, or both will serve the Services of its class:
    # classes: [alibabacloud.com/elb]
    # No Service may use an existing instance until you grant it. A refusal prints the line to add here.
    reuse: []
    # For tenants, as in docs/guides/tenants.md:
    # limits:
    #   quotas: {instancesPerNamespace: 2}    # one in each pool, and those that are retained
    # enforce:
    #   fairlead.dev/deletion-policy: delete  # also refuses fairlead.dev/release
