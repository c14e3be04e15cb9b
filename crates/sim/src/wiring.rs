//! The operator's two connections, and the trap that can cut them at any call.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll},
};

use async_trait::async_trait;
use fairlead_cloud_client::{Request, Response, Transport, TransportError};
use fairlead_emulator::Emulator;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use crate::{
    Cluster, Kind,
    cluster::{Listed, Reply},
};

/// Goes off once, at a cloud call or a write to the cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Trap {
    /// How many calls pass first.
    pub skip: usize,
    pub moment: Moment,
    pub harm: Harm,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Moment {
    BeforeEffect,
    AfterEffect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Harm {
    /// The operator dies, and is started again.
    Crash,
    /// The call gets no reply.
    Disconnect,
}

#[derive(Default)]
pub(crate) struct Tripwire {
    pub armed: Option<Trap>,
    pub sprung: Vec<Instant>,
    /// The replica that cannot reach the API server, and until when.
    pub cut_off: Option<(String, Instant)>,
    replicas_started: usize,
}

impl Tripwire {
    pub fn new_identity(&mut self) -> String {
        self.replicas_started += 1;
        format!("replica-{}", self.replicas_started)
    }

    fn step(&mut self) -> Option<Trap> {
        let trap = self.armed.take()?;
        self.armed = trap.skip.checked_sub(1).map(|skip| Trap { skip, ..trap });
        self.sprung.extend(self.armed.is_none().then(Instant::now));
        self.armed.is_none().then_some(trap)
    }
}

/// The connections of one run of the operator.
#[derive(Clone)]
pub(crate) struct Wiring {
    cluster: Cluster,
    emulator: Emulator,
    tripwire: Arc<Mutex<Tripwire>>,
    dead: Arc<AtomicBool>,
    /// The kinds that this run has yet to list.
    unlisted: Arc<Mutex<Vec<Kind>>>,
    /// `None`: there is no election.
    pub identity: Option<String>,
    pub crashed: Arc<Notify>,
}

/// How a replica stood when it sent a call.
#[derive(Clone, Copy)]
pub(crate) struct Sender {
    pub has_listed_the_cluster: bool,
    pub leads: bool,
}

tokio::task_local! {
    static SENDER: Sender;
}

/// For a hook of the emulator: the sender of the present call.
pub(crate) fn sender() -> Sender {
    SENDER.get()
}

/// The replica that the Lease names.
pub(crate) fn leader(cluster: &Cluster) -> Option<String> {
    Some(cluster.list(Kind::Lease).first()?["spec"]["holderIdentity"].as_str()?.to_owned())
}

impl Wiring {
    pub fn new(
        cluster: Cluster,
        emulator: Emulator,
        tripwire: Arc<Mutex<Tripwire>>,
        identity: Option<String>,
    ) -> Self {
        let unlisted = Arc::new(Mutex::new(vec![
            Kind::Service,
            Kind::Node,
            Kind::EndpointSlice,
            Kind::LoadBalancerBinding,
        ]));
        Self {
            cluster,
            emulator,
            tripwire,
            dead: Arc::default(),
            unlisted,
            identity,
            crashed: Arc::default(),
        }
    }

    fn is_cut_off(&self) -> bool {
        let cut_off = &self.tripwire.lock().cut_off;
        cut_off
            .as_ref()
            .is_some_and(|(who, until)| self.identity.as_ref() == Some(who) && Instant::now() < *until)
    }

    async fn pass<T>(&self, call: impl Future<Output = Option<T>>) -> Result<T, TransportError> {
        if self.dead.load(Relaxed) {
            return std::future::pending().await;
        }
        let lost = || TransportError("the connection was lost".to_owned());
        let trap = self.tripwire.lock().step();
        let Some(trap) = trap else { return call.await.ok_or_else(lost) };
        if trap.moment == Moment::AfterEffect {
            call.await;
        }
        if trap.harm == Harm::Crash {
            self.dead.store(true, Relaxed);
            self.crashed.notify_one();
            return std::future::pending().await;
        }
        Err(lost())
    }
}

#[async_trait]
impl Transport for Wiring {
    async fn send(&self, request: Request) -> Result<Response, TransportError> {
        let sender = Sender {
            has_listed_the_cluster: self.unlisted.lock().is_empty(),
            leads: self.identity.is_none() || self.identity == leader(&self.cluster),
        };
        let emulator = self.emulator.clone();
        let call = SENDER.scope(sender, async move { emulator.handle(request).await });
        // A request that is on its way arrives even if its sender dies or gives up.
        self.pass(async { tokio::spawn(call).await.ok()?.ok() }).await
    }
}

impl tower_service::Service<http::Request<kube::client::Body>> for Wiring {
    type Response = Reply;
    type Error = Box<dyn std::error::Error + Send + Sync>;
    type Future = BoxFuture<'static, Result<Reply, Self::Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<kube::client::Body>) -> Self::Future {
        let wiring = self.clone();
        Box::pin(async move {
            let (head, body) = request.into_parts();
            if wiring.is_cut_off() {
                return Err("the API server cannot be reached".into());
            }
            // Renewals of the Lease are so many that they would spring most traps.
            let passes_traps = head.method == http::Method::GET || head.uri.path().contains("/leases");
            let served = wiring.cluster.serve(http::Request::from_parts(head, body.collect_bytes().await?));
            let reply =
                if passes_traps { served.await? } else { wiring.pass(async { served.await.ok() }).await? };
            if let Some(Listed(kind)) = reply.extensions().get() {
                wiring.unlisted.lock().retain(|unlisted| unlisted != kind);
            }
            Ok(reply)
        })
    }
}
