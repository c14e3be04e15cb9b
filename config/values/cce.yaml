# Baidu CCE, beside the CCE LB Controller. Fill in the empty values.
# That it skips a Service with a class is unconfirmed: try one Service first.
providers:
  blb:
    type: baidu-blb
    region: ""
    network:
      vpcId: ""
      # For Services that name no subnet.
      subnetIds: [""]
    # The CCE cluster ID.
    vendorClusterId: ""
    credentials:
      secretRef: {name: cloud-keys}
    # New LoadBalancer Services with no class become Fairlead's. Those that exist stay the vendor's.
    assignClass: true
    # No Service may use an existing instance until you grant it. A refusal prints the line to add here.
    reuse: []
    # For tenants, as in docs/guides/tenants.md:
    # limits:
    #   quotas: {instancesPerNamespace: 2}    # with those that drain or are retained
    # enforce:
    #   fairlead.dev/deletion-policy: delete  # also refuses fairlead.dev/release
    #   fairlead.dev/move: never
