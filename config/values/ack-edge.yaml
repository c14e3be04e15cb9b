# Alibaba Cloud ACK Edge: serves manifests written for the edge controller manager. Fill in the empty values.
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
    # Stop the vendor's ELB controller first, or both will serve new Services.
    classes: [alibabacloud.com/elb]
    # As with the vendor's controller, any Service may override listeners on any instance. Narrow it if you can.
    reuse:
      - instanceIds: ["*"]
    defaults:
      # "true" adopts every Service that the vendor's controller holds.
      fairlead.dev/take-over: "false"
