//! The operator's metrics. No label takes a Service's name, so their number stays bounded.

use std::fmt::Display;

use prometheus::{
    Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry,
    core::Collector,
};
use tokio::time::Instant;

use crate::Error;

#[derive(Clone)]
pub struct Metrics {
    reconciles: IntCounterVec,
    reconcile_duration: HistogramVec,
    queue_depth: IntGaugeVec,
    queue_wait: HistogramVec,
    pub time_to_ready: HistogramVec,
    pub backend_change: HistogramVec,
    pub serving: IntGaugeVec,
    pub drift_repairs: IntCounterVec,
    pub admissions: IntCounterVec,
    pub leader: IntGauge,
    pub bindings: IntGaugeVec,
    pub services: IntGaugeVec,
    pub provider_ready: IntGaugeVec,
    pub orphans: IntGaugeVec,
    pub quota_used: IntGaugeVec,
    pub quota_limit: IntGaugeVec,
}

pub struct QueueMetrics {
    pub controller: &'static str,
    successes: IntCounter,
    races: IntCounter,
    errors: IntCounter,
    duration: Histogram,
    pub depth: IntGauge,
    pub wait: Histogram,
}

impl Metrics {
    pub fn register(registry: &Registry) -> prometheus::Result<Self> {
        fn add<C: Collector + Clone + 'static>(
            registry: &Registry,
            metric: prometheus::Result<C>,
        ) -> prometheus::Result<C> {
            let metric = metric?;
            registry.register(Box::new(metric.clone())).map(|()| metric)
        }
        let opts = |name: &str, help: &str| Opts::new(name, help).namespace("fairlead");
        let counter =
            |name, help, labels: &[&str]| add(registry, IntCounterVec::new(opts(name, help), labels));
        let gauge = |name, help, labels: &[&str]| add(registry, IntGaugeVec::new(opts(name, help), labels));
        let seconds = |name, help, label| {
            let buckets = vec![0.01, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0];
            add(registry, HistogramVec::new(HistogramOpts::from(opts(name, help)).buckets(buckets), &[label]))
        };
        Ok(Self {
            reconciles: counter("reconcile_total", "Reconcile passes.", &["controller", "result"])?,
            reconcile_duration: seconds(
                "reconcile_duration_seconds",
                "Time that a pass took.",
                "controller",
            )?,
            queue_depth: gauge("queue_depth", "Keys that wait for a pass.", &["controller"])?,
            queue_wait: seconds("queue_wait_seconds", "Time that a key waited for its pass.", "controller")?,
            time_to_ready: seconds(
                "time_to_ready_seconds",
                "Time from a Service's change until the cloud matched it.",
                "provider",
            )?,
            backend_change: seconds(
                "backend_change_seconds",
                "Time from a change of an endpoint or a node until the cloud had it.",
                "provider",
            )?,
            serving: gauge(
                "serving",
                "Bindings, by their Serving condition.",
                &["provider", "serving", "reason"],
            )?,
            drift_repairs: counter(
                "drift_repairs_total",
                "Steps that a periodic check had to take.",
                &["provider"],
            )?,
            admissions: counter("admissions_total", "Requests to the webhook.", &["resource", "result"])?,
            leader: add(registry, IntGauge::with_opts(opts("leader", "1 on the replica that reconciles.")))?,
            bindings: gauge(
                "bindings",
                "Bindings, by their Ready condition.",
                &["provider", "ready", "reason"],
            )?,
            services: gauge(
                "services",
                "Services, unbound ones too, by their Ready condition.",
                &["ready", "reason"],
            )?,
            provider_ready: gauge("provider_ready", "1 if the provider can reach its cloud.", &["provider"])?,
            orphans: gauge(
                "orphans",
                "Instances, listeners, groups, EIPs and ACLs with this cluster's owner tag and no Service.",
                &["provider"],
            )?,
            quota_used: gauge(
                "quota_used",
                "Instances, or listeners or backends of the fullest one.",
                &["provider", "quota"],
            )?,
            quota_limit: gauge(
                "quota_limit",
                "The quotas that the provider's limits state.",
                &["provider", "quota"],
            )?,
        })
    }

    pub fn queue(&self, controller: &'static str) -> QueueMetrics {
        let reconciles = |result| self.reconciles.with_label_values(&[controller, result]);
        QueueMetrics {
            controller,
            successes: reconciles("success"),
            races: reconciles("conflict"),
            errors: reconciles("error"),
            duration: self.reconcile_duration.with_label_values(&[controller]),
            depth: self.queue_depth.with_label_values(&[controller]),
            wait: self.queue_wait.with_label_values(&[controller]),
        }
    }
}

impl QueueMetrics {
    /// Logs the error too, unless the cache was merely behind.
    pub fn count_pass(&self, key: &impl Display, started: Instant, error: Option<&Error>) {
        self.duration.observe(started.elapsed().as_secs_f64());
        match error {
            None => self.successes.inc(),
            Some(error) if error.is_race() => self.races.inc(),
            Some(error) => {
                self.errors.inc();
                tracing::warn!(controller = self.controller, %key, %error, "will retry");
            }
        }
    }
}
