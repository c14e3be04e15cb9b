//! Terraform's and OpenTofu's `kubernetes_service_v1` takes a class that its configuration lacks for drift. A class
//! cannot be edited, so each apply would delete the Service, and with it the instance and its address.

use fairlead_api::names;
use fairlead_model::{Problem, Reason};
use k8s_openapi::{api::core::v1::Service, apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry};

use crate::cluster::ServiceView;

/// The API server takes this from the provider's user agent. `kubernetes_manifest` and `helm_release` have other
/// field managers, and tolerate the class.
const FIELD_MANAGER: &str = "HashiCorp";

/// Whether that resource type wrote these fields of a Service's spec, and the class is not among them.
pub fn omits_the_class(entry: &ManagedFieldsEntry) -> bool {
    let spec = entry.fields_v1.as_ref().map(|fields| &fields.0["f:spec"]);
    entry.manager.as_deref() == Some(FIELD_MANAGER)
        && spec.is_some_and(|spec| spec.get("f:type").is_some() && spec.get("f:loadBalancerClass").is_none())
}

fn would_replace(service: &Service) -> bool {
    service.metadata.managed_fields.iter().flatten().any(omits_the_class)
}

/// For a Service that the webhook is about to give `class`.
pub fn refusal(service: &Service, class: &str) -> Option<String> {
    would_replace(service).then(|| {
        format!(
            "add load_balancer_class = \"{class}\" to the spec block: if Fairlead set the class, Terraform would \
             replace the Service at every apply, and its address would change"
        )
    })
}

/// For a Service that an earlier release gave its class. Adding the line changes nothing in the cluster, so
/// nothing tells whether that has been done.
pub fn warning(service: &Service) -> Option<Problem> {
    let class =
        service.class().filter(|class| class.starts_with(names::CLASS_PREFIX) && would_replace(service))?;
    Some(Reason::ClassNotInTerraform.because(format!(
        "Terraform created this Service without its class; unless its spec block has load_balancer_class = \
         \"{class}\" by now, the next apply replaces the Service, and its address is lost"
    )))
}
