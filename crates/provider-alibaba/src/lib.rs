//! Alibaba Cloud: SLB (also sold as CLB), NLB and the edge ELB, behind one API gateway.

mod ack;
mod elb;
mod gateway;
mod network;
mod nlb;
mod slb;

pub use elb::ELB;
pub use nlb::NLB;
pub use slb::SLB;
