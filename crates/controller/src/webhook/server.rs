//! HTTPS, and the AdmissionReview around each answer.

use std::{convert::Infallible, net::SocketAddr, sync::Arc, time::Duration};

use fairlead_api::names;
use fairlead_cloud_client::Driver;
use http_body_util::{BodyExt, Limited};
use hyper::{
    Request, Response, StatusCode, body::Incoming, header, server::conn::http1, service::service_fn,
};
use hyper_util::rt::TokioIo;
use kube::{
    Resource,
    core::admission::{AdmissionRequest, AdmissionResponse, AdmissionReview},
};
use prometheus::IntCounterVec;
use serde::de::DeserializeOwned;
use tokio::{
    net::{TcpListener, TcpStream},
    time::{sleep, timeout},
};

use super::{
    answer::Answer, certificates::Certificates, pods::review_pod, services::review_service, trust::Trust,
};
use crate::{Error, cluster::Cluster, metrics::Metrics};

/// The API server takes objects of up to 3 MiB, and a review has the old one and the new one.
const LARGEST_REVIEW: usize = 7 << 20;
const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(10);

pub struct Webhook {
    cluster: Arc<Cluster>,
    drivers: &'static [Driver],
    admissions: IntCounterVec,
    trust: Trust,
}

impl Webhook {
    pub(crate) fn new(cluster: Arc<Cluster>, drivers: &'static [Driver], metrics: &Metrics) -> Arc<Self> {
        let admissions = metrics.admissions.clone();
        Arc::new(Self { cluster, drivers, admissions, trust: Trust::default() })
    }

    pub fn is_ready(&self) -> bool {
        self.trust.is_established()
    }

    /// Ends only if no certificate can be made. `host` is the name of this replica's Pod.
    pub async fn run(
        self: Arc<Self>,
        listener: TcpListener,
        host: String,
        certificate_life: Duration,
    ) -> Error {
        let address: SocketAddr = match listener.local_addr() {
            Ok(address) => address,
            Err(error) => return Error::Webhook(error.into()),
        };
        let mut names = vec![format!("{}.{}.svc", names::WEBHOOK_SERVICE, self.cluster.config.namespace)];
        // Outside a cluster there is no Service, and the API server is given this address.
        if !address.ip().is_unspecified() {
            names.push(address.ip().to_string());
        }
        let certificates = Certificates::new(format!("{host}:{}", address.port()), names, certificate_life);
        tokio::select! {
            error = self.trust.maintain(self.cluster.client.clone(), certificates) => error,
            never = self.clone().serve(listener) => match never {},
        }
    }

    async fn serve(self: Arc<Self>, listener: TcpListener) -> Infallible {
        for resource in ["services", "pods"] {
            self.admissions.with_label_values(&[resource, "error"]);
        }
        loop {
            match listener.accept().await {
                Ok((stream, _)) => drop(tokio::spawn(self.clone().converse(stream))),
                Err(error) => {
                    tracing::warn!(%error, "the webhook cannot accept a connection");
                    sleep(Duration::from_secs(1)).await;
                }
            }
        }
    }

    /// The API server logs a connection that fails, so nothing is logged here.
    async fn converse(self: Arc<Self>, stream: TcpStream) -> Option<()> {
        let tls = self.trust.acceptor()?;
        stream.set_nodelay(true).ok()?;
        let stream = timeout(HANDSHAKE_DEADLINE, tls.accept(stream)).await.ok()?.ok()?;
        let service = service_fn(|request| self.respond(request));
        http1::Builder::new().serve_connection(TokioIo::new(stream), service).await.ok()
    }

    async fn respond(&self, request: Request<Incoming>) -> hyper::http::Result<Response<String>> {
        let result = match request.uri().path() {
            _ if !self.cluster.is_ready() => Err(StatusCode::SERVICE_UNAVAILABLE),
            "/services" => match read(request).await {
                Ok(request) => self.reply(
                    "services",
                    &request,
                    review_service(&self.cluster, self.drivers, &request).await,
                ),
                Err(status) => Err(status),
            },
            "/pods" => {
                read(request).await.and_then(|it| self.reply("pods", &it, Ok(review_pod(&self.cluster, &it))))
            }
            _ => Err(StatusCode::NOT_FOUND),
        };
        match result {
            Ok(review) => Response::builder().header(header::CONTENT_TYPE, "application/json").body(review),
            Err(status) => Response::builder().status(status).body(String::new()),
        }
    }

    fn reply<K: Resource>(
        &self,
        resource: &str,
        request: &AdmissionRequest<K>,
        answer: Result<Answer, Error>,
    ) -> Result<String, StatusCode> {
        let response = AdmissionResponse::from(request);
        let (result, response) = match answer {
            Ok(Answer::Patch(patch)) if patch.is_empty() => ("unchanged", Some(response)),
            Ok(Answer::Patch(patch)) => ("changed", response.with_patch(json_patch::Patch(patch)).ok()),
            Ok(Answer::Refuse(message)) => ("refused", Some(response.deny(message))),
            Err(error) => {
                tracing::warn!(resource, %error, "the webhook cannot answer");
                ("error", None)
            }
        };
        self.admissions.with_label_values(&[resource, result]).inc();
        let review = response.and_then(|response| serde_json::to_string(&response.into_review()).ok());
        review.ok_or(StatusCode::INTERNAL_SERVER_ERROR)
    }
}

async fn read<K: Resource + DeserializeOwned>(
    request: Request<Incoming>,
) -> Result<AdmissionRequest<K>, StatusCode> {
    let body = Limited::new(request.into_body(), LARGEST_REVIEW).collect().await;
    let body = body.map_err(|_| StatusCode::PAYLOAD_TOO_LARGE)?.to_bytes();
    let review = serde_json::from_slice::<AdmissionReview<K>>(&body).ok();
    review.and_then(|review| review.try_into().ok()).ok_or(StatusCode::BAD_REQUEST)
}
