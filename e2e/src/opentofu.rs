//! A real OpenTofu with the Kubernetes provider. It downloads nothing.

use std::{env, path::Path};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::{CommandError, Scratch, command};

pub struct OpenTofu {
    folder: Scratch,
}

impl OpenTofu {
    pub fn new(kubeconfig: &Path) -> Result<Self> {
        let provider = env::var("FAIRLEAD_TERRAFORM_PROVIDER")
            .context("FAIRLEAD_TERRAFORM_PROVIDER must name the provider's folder: run `cargo xtask test`")?;
        let folder = Scratch::new()?;
        // With an override, there is no `init`, which would look for the provider in a registry.
        let overrides = format!("dev_overrides {{ \"hashicorp/kubernetes\" = {provider:?} }}");
        folder.write("tofurc", format!("provider_installation {{\n{overrides}\n}}\n"))?;
        let connection = json!({"provider": {"kubernetes": {"config_path": kubeconfig}}});
        folder.write("provider.tf.json", connection.to_string())?;
        Ok(Self { folder })
    }

    /// Applies a configuration with just these resources, and returns what `tofu apply` printed.
    pub async fn apply(&self, resources: &Value) -> Result<String> {
        self.folder.write("main.tf.json", json!({"resource": resources}).to_string())?;
        Ok(self.run(&["apply", "-auto-approve"]).await?)
    }

    pub async fn run(&self, args: &[&str]) -> Result<String, CommandError> {
        let mut tofu = Command::new("tofu");
        tofu.current_dir(self.folder.path()).env("TF_CLI_CONFIG_FILE", self.folder.join("tofurc"));
        command::output(tofu.args(args).arg("-no-color"), "").await
    }
}
