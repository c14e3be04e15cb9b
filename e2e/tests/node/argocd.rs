//! The health check for Argo CD, in the Lua version that Argo CD embeds.

use std::fs;

use anyhow::Result;
use fairlead_e2e::{Scratch, repository};
use fairlead_sim::READY;
use serde_json::{Value, json};
use tokio::process::Command;

/// The script sees the object and `ipairs`, and no library.
pub async fn health(object: &Value) -> Result<String> {
    let (script, object) = (lua(&json!(repository("config/argocd/health.lua"))), lua(object));
    let call = format!(
        "io.write(setfenv(assert(loadfile({script})), {{obj = {object}, ipairs = ipairs}})().status)"
    );
    crate::run(Command::new("lua5.1").args(["-e", &call])).await
}

fn lua(value: &Value) -> String {
    let entries: Vec<_> = match value {
        Value::Null => return "nil".into(),
        Value::Array(items) => items.iter().map(lua).collect(),
        Value::Object(fields) => {
            fields.iter().map(|(key, value)| format!("[{key:?}] = {}", lua(value))).collect()
        }
        plain => return plain.to_string(),
    };
    format!("{{{}}}", entries.join(", "))
}

#[tokio::test]
async fn health_follows_the_ready_condition_and_else_the_address() -> Result<()> {
    let service = |kind: &str, status: Value| json!({"kind": "Service", "metadata": {}, "spec": {"type": kind}, "status": status});
    let address = json!({"ingress": [{"ip": "192.0.2.1"}]});
    let ours = |status: &str, reason: &str| {
        let ready = json!({"type": READY, "status": status, "reason": reason, "message": "why"});
        service("LoadBalancer", json!({"conditions": [ready, {"type": "Ready"}], "loadBalancer": address}))
    };
    let provider = |generation: u8, status: &str, reason: &str| {
        let ready = json!({"type": "Ready", "status": status, "reason": reason, "message": "why", "observedGeneration": 1});
        json!({"kind": "LoadBalancerProvider", "metadata": {"generation": generation}, "status": {"conditions": [ready]}})
    };
    let not_serving = |reason: &str| {
        let mut object = ours("True", "Ready");
        object["status"]["conditions"][1] =
            json!({"type": "fairlead.dev/Serving", "status": "False", "reason": reason, "message": "why"});
        object
    };
    for (object, expected) in [
        (not_serving("NoEndpoints"), "Healthy"),
        (not_serving("BackendsUnhealthy"), "Degraded"),
        (service("ClusterIP", Value::Null), "Healthy"),
        (service("LoadBalancer", json!({"loadBalancer": {}})), "Progressing"),
        (service("LoadBalancer", json!({"loadBalancer": address})), "Healthy"),
        (ours("True", "Ready"), "Healthy"),
        (ours("True", "Paused"), "Healthy"),
        (ours("False", "VendorControlled"), "Healthy"),
        (ours("False", "Provisioning"), "Progressing"),
        (ours("False", "Moving"), "Progressing"),
        (ours("False", "CloudUnavailable"), "Progressing"),
        (ours("False", "Paused"), "Suspended"),
        (ours("False", "InvalidAnnotation"), "Degraded"),
        (json!({"kind": "LoadBalancerBinding", "metadata": {"generation": 1}}), "Progressing"),
        (provider(1, "True", "Ready"), "Healthy"),
        (provider(2, "True", "Ready"), "Progressing"),
        (provider(1, "False", "SecretMissing"), "Degraded"),
    ] {
        assert_eq!(health(&object).await?, expected, "{object}");
    }
    Ok(())
}

#[tokio::test]
async fn the_component_adds_the_check_to_the_settings_of_argo_cd() -> Result<()> {
    let folder = Scratch::new()?;
    fs::create_dir(folder.join("fairlead"))?;
    for file in ["kustomization.yaml", "health.lua"] {
        fs::copy(repository("config/argocd").join(file), folder.join("fairlead").join(file))?;
    }
    folder.write(
        "argocd.yaml",
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: argocd-cm}, data: {kept: as-is}}",
    )?;
    folder.write("kustomization.yaml", "{resources: [argocd.yaml], components: [fairlead]}")?;
    let settings = crate::run(Command::new("kubectl").arg("kustomize").arg(folder.path())).await?;
    for line in ["name: argocd-cm\n", "as-is", "resource.customizations.health.Service", READY] {
        assert!(settings.contains(line), "{settings}");
    }
    Ok(())
}
