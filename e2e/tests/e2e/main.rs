//! Tests on a real control plane. Run them with `cargo xtask test`.

mod admission;
mod backups;
mod bad_input;
mod bindings;
mod chart;
mod clouds;
mod commands;
mod disasters;
mod examples;
mod failover;
mod guides;
mod harness;
mod lifecycle;
mod lost_etcd;
mod moves;
mod providers;
mod slices;
mod take_over;
mod terraform;
mod webhook;
