//! Runs the real operator, and starts it again after each crash.

use std::{sync::Arc, time::Duration};

use fairlead_controller::{Config, Election, Error, Operator};
use fairlead_emulator::Emulator;
use parking_lot::Mutex;
use prometheus::Registry;

use crate::{
    Cluster, Setup,
    wiring::{Tripwire, Wiring},
};

const RESTART_DELAY: Duration = Duration::from_secs(1);

/// Ends only if the operator does so by itself, and then says how.
pub(crate) async fn supervise(
    setup: Setup,
    cluster: Cluster,
    emulator: Emulator,
    tripwire: Arc<Mutex<Tripwire>>,
) -> String {
    let replica = async || loop {
        let identity = setup.has_standby.then(|| tripwire.lock().new_identity());
        let wiring = Wiring::new(cluster.clone(), emulator.clone(), tripwire.clone(), identity);
        tokio::select! {
            biased;
            () = wiring.crashed.notified() => {}
            ending = run(&setup, wiring.clone()) => match ending {
                Err(Error::LostLeadership) => {}
                ending => return format!("{ending:?}"),
            },
        }
        tokio::time::sleep(RESTART_DELAY).await;
    };
    tokio::select! {
        biased;
        ending = Box::pin(replica()) => ending,
        ending = Box::pin(replica()), if setup.has_standby => ending,
    }
}

async fn run(setup: &Setup, wiring: Wiring) -> Result<(), Error> {
    let client = kube::Client::new(wiring.clone(), crate::NAMESPACE);
    let election = wiring.identity.clone().map(|identity| Election { identity });
    let config = Config { election, ..setup.config.clone() };
    Operator::new(client, Arc::new(wiring), setup.drivers, config, &Registry::new())?
        .run(Box::pin(std::future::pending()))
        .await
}

#[cfg(test)]
mod tests {
    use fairlead_controller::Renewer;
    use fairlead_emulator::Settings;
    use tokio::runtime::Builder;

    use super::*;
    use crate::Kind;

    /// On the real clock, since it needs two threads.
    #[tokio::test]
    async fn the_lease_is_renewed_while_a_pass_holds_the_thread() {
        let cluster = Cluster::new(0);
        let wiring = Wiring::new(cluster.clone(), Emulator::new(Settings::default()), Arc::default(), None);
        let client = || kube::Client::new(wiring.clone(), crate::NAMESPACE);
        let apart = Builder::new_current_thread().enable_time().build().unwrap();
        let runtime = apart.handle().clone();
        let renewer = {
            let _there = runtime.enter();
            Renewer { client: client(), runtime: runtime.clone() }
        };
        std::thread::spawn(move || apart.block_on(std::future::pending::<()>()));
        cluster.create(&Kind::Namespace.key(crate::NAMESPACE), serde_json::json!({})).ok();
        let config = Config { election: Some(Election { identity: "only".into() }), ..Config::default() };
        let operator =
            Operator::new(client(), Arc::new(wiring.clone()), &[], config, &Registry::new()).unwrap();
        let operator = operator.renew_lease_with(renewer);

        let hold_the_thread = async {
            while !operator.is_idle() {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            let first = cluster.list(Kind::Lease);
            (0..600).any(|_| {
                std::thread::sleep(Duration::from_millis(100));
                cluster.list(Kind::Lease) != first
            })
        };
        tokio::select! {
            ending = operator.run(Box::pin(std::future::pending())) => panic!("the operator ended: {ending:?}"),
            was_renewed = hold_the_thread => assert!(was_renewed),
        }
    }
}
