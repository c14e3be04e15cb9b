//! One fixture for each cloud. With it, the contract, the field cases, the crash points and the simulation run there.

use std::time::Duration;

use fairlead_emulator::{Cloud, Switch};
use serde_json::json;

use super::{Gaps, Site};

/// Makes the tests `<story>::slb` and so on from each `async fn <story>(Cloud)`.
///
/// Write `on_clouds! { all: first, second }` or `on_clouds! { [slb, clb]: third }`. A story that is a plain `fn`, since
/// it runs a `Scenario`, takes `on_clouds! { blocking: fourth }`.
#[macro_export]
macro_rules! on_clouds {
    (@cloud slb) => { fairlead_emulator::Cloud::AlibabaSlb };
    (@cloud elb) => { fairlead_emulator::Cloud::AlibabaElb };
    (@cloud clb) => { fairlead_emulator::Cloud::VolcengineClb };
    (@cloud blb) => { fairlead_emulator::Cloud::BaiduBlb };
    (@cloud nlb) => { fairlead_emulator::Cloud::AlibabaNlb };
    (@all $mode:ident $story:ident) => { $crate::on_clouds!(@$mode $story [slb, elb, clb, blb, nlb]); };
    (@async $story:ident [$($cloud:ident),+]) => {
        mod $story {$(
            #[tokio::test(start_paused = true)]
            async fn $cloud() {
                super::$story($crate::on_clouds!(@cloud $cloud)).await;
            }
        )+}
    };
    (@blocking $story:ident [$($cloud:ident),+]) => {
        mod $story {$(
            #[test]
            fn $cloud() {
                super::$story($crate::on_clouds!(@cloud $cloud));
            }
        )+}
    };
    (all: $($story:ident),+ $(,)?) => { $($crate::on_clouds!(@all async $story);)+ };
    (blocking: $($story:ident),+ $(,)?) => { $($crate::on_clouds!(@all blocking $story);)+ };
    (blocking $clouds:tt: $($story:ident),+ $(,)?) => { $($crate::on_clouds!(@blocking $story $clouds);)+ };
    ($clouds:tt: $($story:ident),+ $(,)?) => { $($crate::on_clouds!(@async $story $clouds);)+ };
}

impl Site {
    pub const fn of(cloud: Cloud) -> &'static Self {
        match cloud {
            Cloud::AlibabaSlb => &SLB,
            Cloud::AlibabaElb => &ELB,
            Cloud::VolcengineClb => &CLB,
            Cloud::BaiduBlb => &BLB,
            Cloud::AlibabaNlb => &NLB,
        }
    }
}

const TEN_A_SECOND: Duration = Duration::from_millis(100);
const ALIBABA: &str = "service.beta.kubernetes.io/alibaba-cloud-loadbalancer-";

const SLB: Site = Site {
    cloud: Cloud::AlibabaSlb,
    provider: "slb",
    provider_type: "alibaba-slb",
    region: "cn-hangzhou",
    vpc: "vpc-slb",
    subnet: "vsw-slb",
    second_subnet: None,
    vendor_class: None,
    vendor_annotations: &[],
    prefix: ALIBABA,
    node_identity: |server| json!({"spec": {"providerID": format!("cn-hangzhou.{server}")}}),
    reuse_annotations: &[(
        "service.beta.kubernetes.io/alibaba-cloud-loadbalancer-force-override-listeners",
        "true",
    )],
    scheduler_option: "scheduler",
    schedulers: ["rr", "wrr"],
    sparse_replies: Switch::SlbSparseReplies,
    has_acls: true,
    has_http: true,
    has_tags: true,
    has_one_backend_list: false,
    one_protocol_per_port: None,
    backend_write_gap: TEN_A_SECOND,
    gaps: Gaps { on_retarget: false, on_edit: None },
};

const NLB: Site = Site {
    cloud: Cloud::AlibabaNlb,
    provider: "nlb",
    provider_type: "alibaba-nlb",
    vpc: "vpc-nlb",
    subnet: "vsw-nlb",
    second_subnet: Some("vsw-nlb-b"),
    vendor_class: Some("alibabacloud.com/nlb"),
    vendor_annotations: &[("zone-maps", "cn-hangzhou-a:vsw-nlb,cn-hangzhou-b:vsw-nlb-b")],
    schedulers: ["rr", "Wrr"],
    sparse_replies: Switch::NlbSparseReplies,
    has_http: false,
    // 200 a minute.
    backend_write_gap: Duration::from_millis(300),
    ..SLB
};

const ELB: Site = Site {
    cloud: Cloud::AlibabaElb,
    provider: "elb",
    provider_type: "alibaba-elb",
    region: "cn-chengdu-telecom-3",
    vpc: "n-elb",
    subnet: "vsw-elb",
    second_subnet: None,
    vendor_class: Some("alibabacloud.com/elb"),
    vendor_annotations: &[],
    prefix: ALIBABA,
    node_identity: |server| json!({"metadata": {"labels": {"alibabacloud.com/ens-instance-id": server}}}),
    reuse_annotations: &[
        ("service.beta.kubernetes.io/alibaba-cloud-loadbalancer-managed-by-user", "true"),
        ("service.openyurt.io/elb-force-override-listeners", "true"),
    ],
    scheduler_option: "scheduler",
    schedulers: ["rr", "wrr"],
    sparse_replies: Switch::ElbSparseReplies,
    has_acls: false,
    has_http: false,
    has_tags: false,
    has_one_backend_list: true,
    one_protocol_per_port: None,
    backend_write_gap: TEN_A_SECOND,
    gaps: Gaps { on_retarget: true, on_edit: Some(Switch::ElbListenersMustStop) },
};

const CLB: Site = Site {
    cloud: Cloud::VolcengineClb,
    provider: "clb",
    provider_type: "volcengine-clb",
    region: "cn-beijing",
    vpc: "vpc-clb",
    subnet: "subnet-clb",
    second_subnet: None,
    vendor_class: None,
    vendor_annotations: &[],
    prefix: "service.beta.kubernetes.io/volcengine-loadbalancer-",
    node_identity: |server| json!({"spec": {"providerID": format!("volcengine://{server}")}}),
    reuse_annotations: &[],
    scheduler_option: "scheduler",
    schedulers: ["wlc", "wrr"],
    sparse_replies: Switch::ClbSparseReplies,
    has_acls: true,
    has_http: true,
    has_tags: true,
    has_one_backend_list: false,
    one_protocol_per_port: None,
    backend_write_gap: TEN_A_SECOND,
    gaps: Gaps { on_retarget: false, on_edit: None },
};

const BLB: Site = Site {
    cloud: Cloud::BaiduBlb,
    provider: "blb",
    provider_type: "baidu-blb",
    region: "bj",
    vpc: "vpc-blb",
    subnet: "sbn-blb",
    second_subnet: None,
    vendor_class: None,
    vendor_annotations: &[],
    prefix: "service.beta.kubernetes.io/cce-load-balancer-",
    node_identity: |server| json!({"spec": {"providerID": format!("cce://{server}")}}),
    reuse_annotations: &[],
    scheduler_option: "load-balancer-scheduler",
    schedulers: ["Hash", "RoundRobin"],
    sparse_replies: Switch::BlbSparseReplies,
    has_acls: false,
    has_http: false,
    has_tags: true,
    has_one_backend_list: false,
    one_protocol_per_port: Some(Switch::BlbOneProtocolPerPort),
    backend_write_gap: TEN_A_SECOND,
    gaps: Gaps { on_retarget: true, on_edit: None },
};
