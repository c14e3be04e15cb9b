//! The whole operator against the in-memory API server and the emulator.
//!
//! A test that runs for several clouds ends in `::slb`, `::elb`, `::clb`, `::blb` or `::nlb`.

#![expect(clippy::unwrap_used, reason = "the stories are tests too, though a macro makes their `#[test]`s")]

mod alibaba_elb;
mod alibaba_nlb;
mod alibaba_slb;
mod baidu;
mod budget;
mod contract;
mod crash_points;
mod dead_backend;
mod field_cases;
mod flaws;
mod histories;
mod hostile;
mod pools;
mod seeds;
mod upgrade;
mod volcengine;
