//! A binding that a person wrote, as the operator would read it.

use fairlead_api::{BindingSpec, LoadBalancerBinding};
use fairlead_controller::{read_persons_spec, service_facts};
use fairlead_model::{Complaint, Policy, Reason, ServiceFacts, ServicePort, Transport};
use k8s_openapi::{api::core::v1::Service, apimachinery::pkg::util::intstr::IntOrString};
use kube::ResourceExt;

use super::service::Checker;
use crate::{
    cli::capabilities_named,
    manifests::{Finding, Manifest, Source, assign_node_ports},
};

impl Checker {
    /// `services` are all that the files have, by namespace and name.
    pub fn check_binding<'a>(
        &'a self,
        manifest: &'a Manifest<LoadBalancerBinding>,
        services: &std::collections::BTreeMap<(Option<String>, String), &Service>,
        sharers: &mut Vec<super::sharing::Sharer<'a>>,
    ) -> Vec<Finding> {
        let (binding, source) = (&manifest.object, &manifest.source);
        let mut findings = refusals(binding, source);
        let provider = self.providers.iter().find(|provider| provider.name_any() == binding.spec.provider);
        let stated = provider.and_then(|provider| capabilities_named(&provider.spec.kind)).or(self.fallback);
        let capabilities = stated.unwrap_or(&super::service::ANY_CLOUD);
        let service = services
            .get(&(binding.namespace(), binding.spec.service.name.clone()))
            .map(|it| Service::clone(it));
        let facts = service.map_or_else(
            || assumed_service(&binding.spec),
            |mut service| {
                assign_node_ports(&mut service);
                service_facts(&service)
            },
        );
        let mut policy = Policy { pool: binding.spec.pool.as_deref(), ..Policy::default() };
        if let Some(provider) = provider {
            (policy.defaults, policy.enforce) = (&provider.spec.defaults, &provider.spec.enforce);
        }
        let mut reading = read_persons_spec(capabilities, &binding.spec, &facts, policy);
        if stated.is_none() {
            let is_up_to_the_cloud =
                |error: &mut Complaint| error.reason == Reason::Unsupported || error.key.contains("options.");
            let advice = "was not checked, since nothing tells the provider's type; pass --type";
            let unchecked = reading.errors.extract_if(.., is_up_to_the_cloud);
            findings.extend(
                unchecked.map(|error| {
                    finding(source, &Complaint { message: advice.into(), ..error }).into_warning()
                }),
            );
        }
        // The NodePools are not known offline.
        let is_on_pool = |key: &str| capabilities.table.rows_for(key).any(|row| row.from_pool);
        findings.extend(
            reading.errors.iter().filter(|error| !is_on_pool(&error.key)).map(|error| finding(source, error)),
        );
        findings.extend(reading.warnings.iter().map(|warning| finding(source, warning).into_warning()));
        if !findings.iter().any(Finding::is_error) {
            sharers.push(super::sharing::Sharer {
                source,
                namespace: binding.namespace().unwrap_or_default(),
                provider_name: binding.spec.provider.clone(),
                provider: provider.map(AsRef::as_ref),
                capabilities,
                pools: binding.spec.pool.clone(),
                spec: reading.spec,
            });
        }
        findings
    }
}

/// What the API server, or the chart's admission policy, refuses.
fn refusals(binding: &LoadBalancerBinding, source: &Source) -> Vec<Finding> {
    let (service, operators) = (&binding.spec.service, "is for the operator's own bindings; leave it out");
    let rules = [
        (binding.name_any().len() > 63, &["metadata", "name"][..], "may have at most 63 characters"),
        (service.uid.is_some(), &["spec", "service", "uid"], operators),
        (service.namespace.is_some(), &["spec", "service", "namespace"], operators),
        (binding.spec.projection.is_some(), &["spec", "projection"], operators),
    ];
    rules
        .into_iter()
        .filter(|(is_broken, ..)| *is_broken)
        .map(|(_, path, message)| source.field_error(path, message))
        .collect()
}

/// For a Service that is not among the files: one that has every port that the binding names.
fn assumed_service(spec: &BindingSpec) -> ServiceFacts {
    let mut ports: Vec<ServicePort> = Vec::new();
    // A port that is known by its name alone gets a number that no listener is likely to have.
    for (listener, spare) in spec.load_balancer.listeners.iter().zip(60_000..=u16::MAX) {
        let (name, number) = match &listener.service_port {
            Some(IntOrString::Int(number)) => (String::new(), u16::try_from(*number).unwrap_or(spare)),
            Some(IntOrString::String(name)) => (name.clone(), name.parse().unwrap_or(spare)),
            None => continue,
        };
        let transport = Some(listener.protocol.map_or(Transport::Tcp, fairlead_model::Protocol::transport));
        let is_known = |port: &ServicePort| {
            if name.is_empty() {
                (port.number, port.transport) == (number, transport)
            } else {
                port.name == name
            }
        };
        if !ports.iter().any(is_known) {
            ports.push(ServicePort {
                name,
                number,
                transport,
                node_port: Some(spare),
                target_port: number.to_string(),
            });
        }
    }
    ServiceFacts { ports, ..ServiceFacts::default() }
}

fn finding(source: &Source, complaint: &Complaint) -> Finding {
    let path: Vec<_> = complaint.key.split(['.', '[', ']']).filter(|part| !part.is_empty()).collect();
    source.error(&path, &complaint.key, &complaint.message)
}
