//! The mutating webhook. Every replica serves it, from its own caches.
//!
//! The chart registers it with `failurePolicy: Ignore`, so a request that gets no answer goes through as it is.
//! The chart's admission policy then refuses just the Services that should have been given a class.

mod answer;
mod bundle;
mod certificates;
mod pods;
mod server;
mod services;
#[cfg(test)]
mod tests;
mod trust;

pub use server::Webhook;
