//! The calls that this provider makes, and what their errors mean.

use fairlead_cloud_client::{Action, Connection, SettingsError};
use fairlead_model::{Fault, Quota};

use crate::gateway::{Refusal, actions};

/// The most EIPs that one read may name.
pub const EIPS_PER_READ: usize = 50;

actions! {
    CREATE_INSTANCE = Action::write("CreateLoadBalancer").per_second(5.0);
    LIST_INSTANCES = Action::read("DescribeLoadBalancers");
    DESCRIBE_INSTANCE = Action::read("DescribeLoadBalancerAttribute");
    SET_STATUS = Action::write("SetLoadBalancerStatus");
    RENAME_INSTANCE = Action::write("ModifyLoadBalancerAttribute");
    RELEASE_INSTANCE = Action::write("ReleaseInstance").per_second(50.0);

    CREATE_TCP_LISTENER = Action::write("CreateLoadBalancerTCPListener");
    CREATE_UDP_LISTENER = Action::write("CreateLoadBalancerUDPListener");
    DESCRIBE_TCP_LISTENER = Action::read("DescribeLoadBalancerTCPListenerAttribute");
    DESCRIBE_UDP_LISTENER = Action::read("DescribeLoadBalancerUDPListenerAttribute");
    SET_TCP_LISTENER = Action::write("SetLoadBalancerTCPListenerAttribute");
    SET_UDP_LISTENER = Action::write("SetLoadBalancerUDPListenerAttribute");
    LIST_LISTENERS = Action::read("DescribeLoadBalancerListeners");
    START_LISTENER = Action::write("StartLoadBalancerListener");
    STOP_LISTENER = Action::write("StopLoadBalancerListener");
    DELETE_LISTENER = Action::write("DeleteLoadBalancerListener");

    ADD_BACKENDS = Action::write("AddBackendServers");
    WEIGH_BACKENDS = Action::write("SetBackendServers");
    REMOVE_BACKENDS = Action::write("RemoveBackendServers");

    CREATE_EIP = Action::write("CreateEipInstance").per_second(50.0);
    LIST_EIPS = Action::read("DescribeEnsEipAddresses");
    MODIFY_EIP = Action::write("ModifyEnsEipAddressAttribute");
    BIND_EIP = Action::write("AssociateEnsEipAddress");
    UNBIND_EIP = Action::write("UnAssociateEnsEipAddress");
    DELETE_EIP = Action::write("DeleteEip");
}

/// The region is the account's. An edge site is only ever a parameter.
pub fn host(connection: &Connection) -> Result<&'static str, SettingsError> {
    let is_private = connection.endpoints.private && connection.endpoints.configured("ens").is_none();
    Ok(match (is_private, connection.region.as_str()) {
        (false, "ap-southeast-1") => "ens.ap-southeast-1.aliyuncs.com",
        (false, _) => "ens.aliyuncs.com",
        (true, "ap-southeast-1") => "ens-vpc.ap-southeast-1.aliyuncs.com",
        (true, "cn-shanghai") => "ens.vpc-proxy.aliyuncs.com",
        (true, "cn-zhangjiakou") => "ens-vpc.cn-zhangjiakou.aliyuncs.com",
        (true, _) => {
            let message = "ENS has hosts inside the VPC only in ap-southeast-1, cn-shanghai and cn-zhangjiakou; set endpoints.ens";
            return Err(SettingsError::new("privateEndpoints", message));
        }
    })
}

/// To a backend call, the instance may be the ELB or one of the servers.
pub const WRONG_INSTANCE_STATUS: &str = "IncorrectInstanceStatus";
/// The listener is in the middle of a change, or must be stopped first.
pub const WRONG_LISTENER_STATUS: &str = "IncorrectListenerStatus";
pub const LISTENER_EXISTS: &str = "ListenerAlreadyExists";

/// Every error of ENS has the status 400, so only its code tells.
pub fn classify(refusal: &Refusal) -> Option<Fault> {
    let is = |action: Action| refusal.action == action.name;
    let is_quota = |code: &str| {
        code.starts_with("SaleControl.")
            || ["OverLimit", "Quota", "LimitExceed"].iter().any(|word| code.contains(word))
    };
    Some(match refusal.code.as_str() {
        WRONG_INSTANCE_STATUS if is(ADD_BACKENDS) => Fault::Refused,
        WRONG_INSTANCE_STATUS | "IncorrectEipStatus" | "IncorrectEipIpStatus" => Fault::Busy,
        WRONG_LISTENER_STATUS | LISTENER_EXISTS => Fault::Conflict,
        "ServiceUnavailable" | "PROCESSING" => Fault::Uncertain,

        "LoadBalancerNotFound" | "ListenerNotFound" | "EipNotFound" => Fault::NotFound,
        "InstanceNotFound" if is(RELEASE_INSTANCE) || is(DELETE_EIP) || is(BIND_EIP) => Fault::NotFound,
        "5100" if is(DELETE_EIP) => Fault::NotFound,

        code if is_quota(code) => Fault::Quota(match () {
            () if is(CREATE_INSTANCE) => Quota::Instances,
            () if is(ADD_BACKENDS) => Quota::BackendsPerInstance,
            () if is(CREATE_TCP_LISTENER) || is(CREATE_UDP_LISTENER) => Quota::ListenersPerInstance,
            () => Quota::Other,
        }),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gateway::allowed_by;

    #[test]
    fn the_ram_policy_allows_just_the_actions_that_are_called() {
        let called = ACTIONS.iter().map(|action| format!("ens:{}", action.name));
        assert_eq!(allowed_by(include_str!("../../../../config/iam/alibaba-elb.json")), called.collect());
    }

    #[test]
    fn only_a_code_about_the_thing_itself_means_absence() {
        for (action, code, fault) in [
            (RELEASE_INSTANCE, "InstanceNotFound", Fault::NotFound),
            (ADD_BACKENDS, "InstanceNotFound", Fault::Refused),
            (DELETE_EIP, "5100", Fault::NotFound),
            (DESCRIBE_INSTANCE, "5100", Fault::Refused),
            (DESCRIBE_INSTANCE, "ens.interface.error", Fault::Refused),
            (DESCRIBE_INSTANCE, "InvalidAccessKeyId.NotFound", Fault::Auth),
            (CREATE_INSTANCE, "SaleControl.VerificationFailed", Fault::Quota(Quota::Instances)),
            (CREATE_INSTANCE, "PROCESSING", Fault::Uncertain),
        ] {
            let refusal =
                Refusal { action: action.name, status: 400, code: code.into(), ..Refusal::default() };
            assert_eq!(refusal.fault(classify), fault, "{refusal:?}");
        }
    }
}
