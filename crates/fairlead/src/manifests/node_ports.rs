//! Stands in for the API server, which picks the nodePorts that a manifest leaves out.

use k8s_openapi::api::core::v1::Service;

pub fn assign_node_ports(service: &mut Service) {
    let spec = service.spec.get_or_insert_default();
    let has_node_ports = matches!(spec.type_.as_deref(), Some("LoadBalancer" | "NodePort"));
    if !has_node_ports || spec.allocate_load_balancer_node_ports == Some(false) {
        return;
    }
    let ports = spec.ports.get_or_insert_default();
    let taken: Vec<_> = ports.iter().filter_map(|port| port.node_port).collect();
    let free = (30000..).filter(|number| !taken.contains(number));
    for (port, number) in ports.iter_mut().filter(|port| port.node_port.unwrap_or(0) == 0).zip(free) {
        port.node_port = Some(number);
    }
}
