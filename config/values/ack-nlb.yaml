# Alibaba Cloud ACK with Network Load Balancers, beside its cloud controller manager. Fill in the empty values.
# To have SLB too, pass ack.yaml as well, and leave `assignClass` on for just one of the two providers.
providers:
  nlb:
    type: alibaba-nlb
    region: ""
    network:
      vpcId: ""
      # vSwitches in at least two zones. An instance gets an address in each.
      subnetIds: ["", ""]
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
    # Only where the vendor's NLB controller is off, or both will serve the Services of its class:
    # classes: [alibabacloud.com/nlb]
    # No Service may use an existing instance or EIP until you grant it. A refusal prints the line to add here.
    reuse: []
    # With Terway, where pods are the default backends:
    # defaults:
    #   service.beta.kubernetes.io/backend-type: eni
    # For tenants, as in docs/guides/tenants.md:
    # limits:
    #   quotas: {instancesPerNamespace: 2}    # with those that drain or are retained
    # enforce:
    #   fairlead.dev/deletion-policy: delete  # also refuses fairlead.dev/release
    #   fairlead.dev/move: never
