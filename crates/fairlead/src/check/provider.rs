//! The mistakes in a LoadBalancerProvider that show without a cloud.

use fairlead_api::{LoadBalancerProvider, names};
use fairlead_controller::{Error, policy_flaws, settings_flaws};
use kube::ResourceExt;

use crate::{
    DRIVERS,
    cli::capabilities_named,
    manifests::{Finding, Manifest},
};

pub fn check(manifest: &Manifest<LoadBalancerProvider>) -> Result<Vec<Finding>, Error> {
    let (spec, source) = (&manifest.object.spec, &manifest.source);
    let mut findings = Vec::new();
    if names::POOLS_CLASS.strip_prefix(names::CLASS_PREFIX) == Some(&manifest.object.name_any()) {
        findings.push(
            source
                .field_error(&["metadata", "name"], format!("the class {} is reserved", names::POOLS_CLASS)),
        );
    }
    for flaw in settings_flaws(DRIVERS, spec)? {
        let path: Vec<_> = ["spec"].into_iter().chain(flaw.field.split('.')).collect();
        findings.push(source.field_error(&path, flaw.message));
    }
    for (index, group) in spec.share_groups.iter().enumerate() {
        let index = index.to_string();
        let error = |field, message| source.field_error(&["spec", "shareGroups", &index, field], message);
        findings.extend(group.port_range().err().map(|flaw| error("autoPorts", flaw)));
        findings.extend(
            (group.most_instances() == 0).then(|| error("maxInstances", "must be at least 1".into())),
        );
    }
    let in_policy =
        capabilities_named(&spec.kind).into_iter().flat_map(|capabilities| policy_flaws(capabilities, spec));
    findings.extend(in_policy.map(|flaw| match &flaw.key {
        Some(key) => source.error(&["spec", flaw.field, key], key, flaw.message),
        None => source.field_error(&["spec", flaw.field], flaw.message),
    }));
    Ok(findings)
}
