//! HTTPS, and the AdmissionReview around each answer.

use std::{convert::Infallible, sync::Arc, time::Duration};

use http_body_util::{BodyExt, Limited};
use hyper::{
    Request, Response, StatusCode, body::Incoming, header, server::conn::http1, service::service_fn,
};
use hyper_util::rt::TokioIo;
use kube::{
    Resource,
    core::admission::{AdmissionRequest, AdmissionResponse, AdmissionReview},
};
use serde::de::DeserializeOwned;
use tokio::{
    net::{TcpListener, TcpStream},
    time::{sleep, timeout},
};

use super::{Answer, Webhook};
use crate::Error;

/// The API server takes objects of up to 3 MiB, and a review has the old one and the new one.
const LARGEST_REVIEW: usize = 7 << 20;
const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(10);

impl Webhook {
    pub(super) async fn serve(self: Arc<Self>, listener: TcpListener) -> Infallible {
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
        let tls = self.tls.lock().clone()?;
        stream.set_nodelay(true).ok()?;
        let stream = timeout(HANDSHAKE_DEADLINE, tls.accept(stream)).await.ok()?.ok()?;
        let service = service_fn(|request| self.respond(request));
        http1::Builder::new().serve_connection(TokioIo::new(stream), service).await.ok()
    }

    async fn respond(&self, request: Request<Incoming>) -> hyper::http::Result<Response<String>> {
        let result = match request.uri().path() {
            _ if !self.cluster.is_ready() => Err(StatusCode::SERVICE_UNAVAILABLE),
            "/services" => match read(request).await {
                Ok(request) => self.reply("services", &request, self.review_service(&request).await),
                Err(status) => Err(status),
            },
            "/pods" => read(request).await.and_then(|it| self.reply("pods", &it, Ok(self.review_pod(&it)))),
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
