# Alibaba Cloud ACK, beside its cloud controller manager. Fill in the empty values.
providers:
  slb:
    type: alibaba-slb
    region: ""
    network:
      vpcId: ""
      # For intranet instances.
      subnetIds: [""]
    # The ACK cluster ID.
    vendorClusterId: ""
    credentials:
      secretRef: {name: cloud-keys}
    # As the vendor's controller does, so that no NAT gateway is needed.
    privateEndpoints: true
    # The vendor's resourceGroupID:
    # project: rg-...
    # New LoadBalancer Services with no class become Fairlead's. Those that exist stay the vendor's.
    assignClass: true
    # No Service may use an existing instance until you grant it. A refusal prints the line to add here.
    reuse: []
    defaults:
      # "true" adopts every Service that the vendor's controller holds.
      fairlead.dev/take-over: "false"
      # With Terway, where pods are the default backends:
      # service.beta.kubernetes.io/backend-type: eni
    # For tenants, as in docs/guides/tenants.md:
    # limits:
    #   quotas: {instancesPerNamespace: 2}    # with those that drain or are retained
    # enforce:
    #   fairlead.dev/deletion-policy: delete  # also refuses fairlead.dev/release
    #   fairlead.dev/move: never
    #   fairlead.dev/exposure: private        # the vendor's disablePublicSLB
