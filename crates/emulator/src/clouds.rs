//! The clouds that the emulator serves. A new one is a line in each list.

use serde::{Deserialize, Serialize};

use crate::hosting::{Hosted, host};
use crate::kit::Gateway;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cloud {
    AlibabaSlb,
    AlibabaElb,
    VolcengineClb,
    BaiduBlb,
    AlibabaNlb,
}

impl Cloud {
    pub const ALL: [Self; 5] =
        [Self::AlibabaSlb, Self::AlibabaElb, Self::VolcengineClb, Self::BaiduBlb, Self::AlibabaNlb];
}

/// Each recognises only its own vendor's requests, so the order does not matter.
#[rustfmt::skip]
pub(crate) const GATEWAYS: &[&dyn Gateway] = &[
    &crate::alibaba::AlibabaGateway,
    &crate::volcengine::VolcengineGateway,
    &crate::baidu::BaiduGateway,
];

#[rustfmt::skip]
pub(crate) fn products() -> Vec<Box<dyn Hosted>> {
    vec![
        host::<crate::slb::Slb>(),
        host::<crate::ens::Ens>(),
        host::<crate::volcengine::Clb>(),
        host::<crate::baidu::Blb>(),
        host::<crate::nlb::Nlb>(),
    ]
}
