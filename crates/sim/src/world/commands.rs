//! The commands that a platform team runs beside the operator.

use std::sync::Arc;

use fairlead_controller::{Config, Operator};
use prometheus::Registry;

use super::World;
use crate::wiring::Wiring;

impl World {
    /// As `fairlead orphans --delete`, for the world's first provider.
    pub async fn delete_orphan(&self, id: &str) -> Result<(), String> {
        let wiring = Wiring::new(self.cluster.clone(), self.emulator.clone(), Arc::default(), None);
        let client = kube::Client::new(wiring.clone(), crate::NAMESPACE);
        let config = Config { resync: None, ..self.setup.config.clone() };
        let operator = Operator::new(client, Arc::new(wiring), self.setup.drivers, config, &Registry::new())
            .expect("the registry is empty");
        operator.dry_run().once().await.map_err(|error| error.to_string())?;
        operator.orphans().delete(self.site.provider, id, |_| {}).await.map_err(|error| error.to_string())
    }
}
