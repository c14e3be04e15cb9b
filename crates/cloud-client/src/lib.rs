//! What providers share: HTTP, call budgets, retries, credential refresh and call metrics.
//!
//! A provider brings a [`Driver`]. Given a [`Connection`], it makes each API call through
//! [`Client::call`] with two functions: one signs the request, the other decodes the reply.

mod batch;
mod budget;
mod caller;
mod client;
mod concurrency;
mod connection;
mod credentials;
mod lookup;
mod metrics;
mod roles;
pub mod signing;
mod transport;
pub mod wire;

pub use batch::Batcher;
pub use budget::Rates;
pub use caller::{Caller, Urgency, in_background, urgently};
pub use client::{Action, Client, poll, poll_job};
pub use concurrency::Concurrency;
pub use connection::{Connection, Driver, Endpoint, Endpoints, SettingsError};
pub use credentials::{Credentials, KeySource, Keys, TemporaryKeys};
pub use lookup::LookupCache;
pub use metrics::CallMetrics;
pub use roles::METADATA;
pub use transport::{Direct, Https, MAX_REPLY_BYTES, Request, Response, Transport, TransportError};
