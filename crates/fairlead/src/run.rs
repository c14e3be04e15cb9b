//! `fairlead run`.

use std::{io::IsTerminal, net::SocketAddr, process::ExitCode, sync::Arc, time::Duration};

use anyhow::Context;
use axum::{
    Router,
    http::{StatusCode, header},
    routing::get,
};
use clap::{ArgAction, Args, ValueEnum};
use fairlead_controller::{Config, Election, Operator, Webhook};
use prometheus::{Registry, TextEncoder};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};
use tracing_subscriber::EnvFilter;

use crate::connect::{ClusterArgs, operator, spawn_thread};

#[derive(Debug, Args)]
pub struct RunArgs {
    #[command(flatten)]
    cluster: ClusterArgs,
    /// Serves /metrics, /healthz and /readyz
    #[arg(long, value_name = "ADDR", default_value = "0.0.0.0:8080")]
    listen: SocketAddr,
    /// Serves the webhook that assigns classes and readiness gates, over HTTPS [default: off]
    #[arg(long, value_name = "ADDR", conflicts_with = "dry_run")]
    webhook_listen: Option<SocketAddr>,
    /// How long each of the webhook's certificates is valid. It is replaced halfway
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = certificate_life)]
    webhook_certificate_life: Duration,
    /// Work only while holding the Lease, so that replicas can stand by
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1, default_value_t = true, default_missing_value = "true")]
    leader_elect: bool,
    /// How often each instance is read in full and repaired, such as 90s or 1h; 0: only at start
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = period)]
    resync: Duration,
    /// Log what would be done, and write nothing to the cloud or the cluster
    #[arg(long)]
    dry_run: bool,
    /// The level comes from `RUST_LOG`
    #[arg(long, value_enum, default_value_t = LogFormat::Json)]
    log_format: LogFormat,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum LogFormat {
    Json,
    Text,
}

fn period(text: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::from_secs(1)..=Duration::from_hours(24 * 30);
    let period = if text == "0" { Ok(jiff::SignedDuration::ZERO) } else { text.parse() };
    let period = period.ok().and_then(|period| Duration::try_from(period).ok());
    period.filter(|period| period.is_zero() || allowed.contains(period)).ok_or("allowed: 0, or 1s to 720h")
}

fn certificate_life(text: &str) -> Result<Duration, &'static str> {
    period(text).ok().filter(|life| *life >= Duration::from_secs(20)).ok_or("allowed: 20s to 720h")
}

impl RunArgs {
    pub async fn execute(self) -> anyhow::Result<ExitCode> {
        self.start_logging();
        let stop = stop_signal()?;
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "fairlead".into());
        let identity = format!("{host}_{:08x}", fastrand::u32(..));
        let config = Config {
            resync: Some(self.resync).filter(|period| !period.is_zero()),
            election: (self.leader_elect && !self.dry_run).then_some(Election { identity }),
            ..self.cluster.config()
        };
        let registry = Registry::new();
        #[cfg(target_os = "linux")]
        registry.register(Box::new(prometheus::process_collector::ProcessCollector::for_self()))?;
        let elects = config.election.is_some();
        let mut operator = operator(config, &registry).await?;
        if elects {
            operator = operator.renew_lease_with(crate::connect::renewer().await?);
        }
        let listener = TcpListener::bind(self.listen)
            .await
            .with_context(|| format!("cannot listen on {}", self.listen))?;
        tracing::info!(version = env!("CARGO_PKG_VERSION"), listen = %listener.local_addr()?, "starting");
        let work = async {
            if !self.dry_run {
                return operator.run(Box::pin(stop)).await;
            }
            let dry_run = operator.dry_run();
            tokio::select! {
                () = dry_run.follow() => Ok(()),
                () = stop => Ok(()),
            }
        };
        let webhook = self.webhook_listen.map(|_| operator.webhook());
        tokio::select! {
            result = work => result?,
            result = self.serve_webhook(webhook.clone(), host) => result?,
            result = axum::serve(listener, routes(operator.clone(), webhook, registry)).into_future() => result?,
        }
        Ok(ExitCode::SUCCESS)
    }

    /// Ends only with an error.
    async fn serve_webhook(&self, webhook: Option<Arc<Webhook>>, host: String) -> anyhow::Result<()> {
        let Some((webhook, address)) = webhook.zip(self.webhook_listen) else {
            return std::future::pending().await;
        };
        let life = self.webhook_certificate_life;
        let serve = async move {
            let listener =
                TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
            Err(webhook.run(listener, host, life).await.into())
        };
        spawn_thread("webhook")?.spawn(serve).await?
    }

    fn start_logging(&self) {
        // The watch reports its own failures, in fewer words.
        let filter = EnvFilter::try_from_default_env()
            .unwrap_or_else(|_| "info,kube_client=off,kube_runtime=off".into());
        let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
        match self.log_format {
            LogFormat::Json => logs.json().flatten_event(true).with_span_list(false).init(),
            LogFormat::Text => logs.with_target(false).with_ansi(std::io::stderr().is_terminal()).init(),
        }
    }
}

fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

fn routes(operator: Operator, webhook: Option<Arc<Webhook>>, registry: Registry) -> Router {
    let probed = operator.clone();
    let ready = async move || {
        if !probed.cluster().is_ready() {
            (StatusCode::SERVICE_UNAVAILABLE, "the caches are filling")
        } else if webhook.is_some_and(|webhook| !webhook.is_ready()) {
            (StatusCode::SERVICE_UNAVAILABLE, "the webhook's certificate is not published yet")
        } else {
            (StatusCode::OK, "ok")
        }
    };
    let metrics = async move || {
        operator.take_stock();
        let text = TextEncoder::new().encode_to_string(&registry.gather());
        text.map(|text| ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text))
            .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
    };
    Router::new().route("/healthz", get("ok")).route("/readyz", get(ready)).route("/metrics", get(metrics))
}
