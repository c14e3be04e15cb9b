//! Each replica signs its own certificates, and adds them to the webhooks' `caBundle`.
//!
//! No key is stored, so there is no Secret for Helm or Argo CD to overwrite, and no leader to wait for. If the
//! bundle is lost, every replica puts its certificates back.

use std::{sync::Arc, time::Duration};

use fairlead_api::names::WEBHOOK_CONFIGURATION;
use jiff::Timestamp;
use rustls::ServerConfig;
use tokio_rustls::TlsAcceptor;

use super::bundle::{Bundle, Entry};
use crate::Error;

/// How long a replica that starts waits for all API servers to have seen its certificate.
const PROPAGATION: Duration = Duration::from_secs(2);
/// A certificate begins this long before it is made, in case the API server's clock is behind.
const BACKDATING: Duration = Duration::from_hours(1);

struct Certificate {
    entry: Entry,
    tls: TlsAcceptor,
    /// When it was first seen in the bundle.
    listed: Option<Timestamp>,
}

impl Certificate {
    fn has_been_listed_for(&self, time: Duration, now: Timestamp) -> bool {
        self.listed.is_some_and(|listed| listed + time <= now)
    }
}

/// The certificates of one replica. After a third of its life each gets a successor, which comes into use once
/// it has been listed for a sixth.
pub(super) struct Certificates {
    replica: String,
    names: Vec<String>,
    life: Duration,
    /// At most two, the older first.
    own: Vec<Certificate>,
}

impl Certificates {
    pub fn new(replica: String, names: Vec<String>, life: Duration) -> Self {
        Self { replica, names, life, own: Vec::new() }
    }

    /// Makes a certificate if one is due, and returns what the bundle should be.
    pub fn advance(&mut self, listed: &Bundle, now: Timestamp) -> Result<Bundle, Error> {
        self.own.retain(|it| it.entry.expires > now);
        for certificate in self.own.iter_mut().filter(|it| listed.0.contains(&it.entry)) {
            certificate.listed.get_or_insert(now);
        }
        let needs_a_successor =
            |it: &Certificate| self.is_trusted(it, now) && it.entry.expires <= now + self.life * 2 / 3;
        if self.own.last().is_none_or(needs_a_successor) {
            let new = self.issue(now).map_err(Error::Webhook)?;
            self.own = self.own.pop().into_iter().chain([new]).collect();
        }
        let others = listed.0.iter().filter(|it| it.replica != self.replica && it.expires > now);
        Ok(Bundle(others.chain(self.own.iter().map(|it| &it.entry)).cloned().collect()))
    }

    /// The certificate to show, and what shows it.
    pub fn in_use(&self, now: Timestamp) -> Option<(&Entry, &TlsAcceptor)> {
        let certificate = self.own.iter().rfind(|it| self.is_trusted(it, now)).or(self.own.first())?;
        Some((&certificate.entry, &certificate.tls))
    }

    /// Whether the API server has had the time to learn of one of this replica's certificates.
    pub fn is_any_propagated(&self, now: Timestamp) -> bool {
        self.own.iter().any(|it| it.has_been_listed_for(PROPAGATION, now))
    }

    fn is_trusted(&self, certificate: &Certificate, now: Timestamp) -> bool {
        certificate.has_been_listed_for(self.life / 6, now)
    }

    fn issue(&self, now: Timestamp) -> Result<Certificate, Box<dyn std::error::Error + Send + Sync>> {
        let date = |time: Timestamp| rcgen::date_time_ymd(1970, 1, 1) + time.as_duration().unsigned_abs();
        let expires = now + self.life;
        let mut params = rcgen::CertificateParams::new(self.names.clone())?;
        params.distinguished_name.push(rcgen::DnType::CommonName, WEBHOOK_CONFIGURATION);
        params.not_before = date(now - BACKDATING);
        params.not_after = date(expires);
        let key = rcgen::KeyPair::generate()?;
        let certificate = params.self_signed(&key)?;
        let key = rustls::pki_types::PrivatePkcs8KeyDer::from(key.serialize_der());
        #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds in seconds")]
        let crypto = Arc::new(rustls::crypto::ring::default_provider());
        let tls = ServerConfig::builder_with_provider(crypto)
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![certificate.der().clone()], key.into())?;
        let entry = Entry { replica: self.replica.clone(), expires, pem: certificate.pem() };
        Ok(Certificate { entry, tls: Arc::new(tls).into(), listed: None })
    }
}
