# Volcengine VKE, beside its service controller. Fill in the empty values.
providers:
  clb:
    type: volcengine-clb
    region: ""
    network:
      vpcId: ""
      # For Services that name no subnet.
      subnetIds: [""]
    credentials:
      secretRef: {name: cloud-keys}
    privateEndpoints: true
    # The cluster's project. Without one, everything lands in `default`.
    # project: ...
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
