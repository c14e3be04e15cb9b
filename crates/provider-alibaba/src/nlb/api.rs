//! The calls that this provider makes, and what their errors mean.

use fairlead_cloud_client::Action;
use fairlead_model::{Fault, Quota};

use crate::gateway::{Refusal, actions};

/// The most instances, groups or jobs that one read may name.
pub const IDS_PER_READ: usize = 20;
pub const PAGE_SIZE: usize = 100;

/// 200 calls a minute. No other rate is known.
const BACKEND_RATE: f64 = 200.0 / 60.0;

actions! {
    CREATE_INSTANCE = Action::write("CreateLoadBalancer");
    LIST_INSTANCES = Action::read("ListLoadBalancers");
    UPDATE_INSTANCE = Action::write("UpdateLoadBalancerAttribute");
    UPDATE_ZONES = Action::write("UpdateLoadBalancerZones");
    UPDATE_ADDRESS_TYPE = Action::write("UpdateLoadBalancerAddressTypeConfig");
    UPDATE_PROTECTION = Action::write("UpdateLoadBalancerProtection");
    ENABLE_IPV6_INTERNET = Action::write("EnableLoadBalancerIpv6Internet");
    DISABLE_IPV6_INTERNET = Action::write("DisableLoadBalancerIpv6Internet");
    ATTACH_PACKAGE = Action::write("AttachCommonBandwidthPackageToLoadBalancer");
    DETACH_PACKAGE = Action::write("DetachCommonBandwidthPackageFromLoadBalancer");
    JOIN_SECURITY_GROUPS = Action::write("LoadBalancerJoinSecurityGroup");
    LEAVE_SECURITY_GROUPS = Action::write("LoadBalancerLeaveSecurityGroup");
    DELETE_INSTANCE = Action::write("DeleteLoadBalancer");
    DESCRIBE_ZONES = Action::read("DescribeZones");
    TAG = Action::write("TagResources");
    UNTAG = Action::write("UntagResources");
    LIST_JOBS = Action::read("ListAsynJobs");

    CREATE_LISTENER = Action::write("CreateListener");
    LIST_LISTENERS = Action::read("ListListeners");
    UPDATE_LISTENER = Action::write("UpdateListenerAttribute");
    START_LISTENER = Action::write("StartListener");
    DELETE_LISTENER = Action::write("DeleteListener");
    GET_HEALTH = Action::read("GetListenerHealthStatus");
    LIST_CERTIFICATES = Action::read("ListListenerCertificates");
    ADD_CERTIFICATES = Action::write("AssociateAdditionalCertificatesWithListener");
    REMOVE_CERTIFICATES = Action::write("DisassociateAdditionalCertificatesWithListener");

    CREATE_GROUP = Action::write("CreateServerGroup");
    LIST_GROUPS = Action::read("ListServerGroups");
    UPDATE_GROUP = Action::write("UpdateServerGroupAttribute");
    DELETE_GROUP = Action::write("DeleteServerGroup");
    LIST_BACKENDS = Action::read("ListServerGroupServers");
    ADD_BACKENDS = Action::write("AddServersToServerGroup").per_second(BACKEND_RATE);
    WEIGH_BACKENDS = Action::write("UpdateServerGroupServersAttribute");
    REMOVE_BACKENDS = Action::write("RemoveServersFromServerGroup").per_second(BACKEND_RATE);

    ECS_CREATE_SECURITY_GROUP = Action::write("CreateSecurityGroup");
    ECS_LIST_SECURITY_GROUPS = Action::read("DescribeSecurityGroups");
    ECS_LIST_RULES = Action::read("DescribeSecurityGroupAttribute");
    ECS_ADD_RULES = Action::write("AuthorizeSecurityGroup");
    ECS_REMOVE_RULES = Action::write("RevokeSecurityGroup");
    ECS_DELETE_SECURITY_GROUP = Action::write("DeleteSecurityGroup");
    VPC_LIST_VSWITCHES = Action::read("DescribeVSwitches");
}

/// A code is `Family.Detail`, and the letter case of the detail varies.
pub fn classify(refusal: &Refusal) -> Option<Fault> {
    let code = refusal.code.to_lowercase();
    Some(match code.split_once('.').unwrap_or((&code, "")) {
        ("conflict", "lock" | "securitygroup")
        | ("systembusy" | "resourceincreating" | "resourceinconfiguring", _)
        | ("incorrectstatus", "loadbalancer" | "servergroup" | "listener" | "ipv6gateway")
        | ("operationfailed", "resourceisconfiguring")
        // A group still counts as used while its last listener is being deleted.
        | ("resourceinuse", "servergroup") => Fault::Busy,
        ("resourcenotfound", "loadbalancer" | "servergroup" | "listener" | "backendserver") => Fault::NotFound,
        ("conflict", "port") | ("duplicatedparam", "server") | ("idempotencesignaturemismatch", _) => Fault::Conflict,
        ("operationdenied", "deletionprotectionenabled") => Fault::Protected,
        ("quotaexceeded", _) => Fault::Quota(quota(refusal)),
        _ => return None,
    })
}

/// All quotas have one code, and the message names the one that is used up.
fn quota(refusal: &Refusal) -> Quota {
    let named = super::CAPABILITIES.quota_names.iter().find(|(_, name)| refusal.message.contains(name));
    match named {
        Some((quota, _)) => *quota,
        None if refusal.action == CREATE_INSTANCE.name => Quota::Instances,
        None => Quota::Other,
    }
}

pub fn classify_ecs(refusal: &Refusal) -> Option<Fault> {
    Some(match refusal.code.as_str() {
        // For a moment after an instance has left it, a security group can still count as used.
        "DependencyViolation" => Fault::Busy,
        "InvalidSecurityGroupId.NotFound" => Fault::NotFound,
        "AuthorizationLimitExceed" => Fault::Quota(Quota::Other),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        gateway::allowed_by,
        network::{ECS_DESCRIBE_INTERFACES, VPC_DESCRIBE_VPC},
    };

    #[test]
    fn the_ram_policy_allows_just_the_actions_that_are_called() {
        let allowed = allowed_by(include_str!("../../../../config/iam/alibaba-nlb.json"));
        let service = |action: &Action| match action.name {
            "DescribeVSwitches" | "DescribeVpcAttribute" => "vpc",
            "DescribeNetworkInterfaces" => "ecs",
            name if name.contains("SecurityGroup") && !name.starts_with("LoadBalancer") => "ecs",
            _ => "nlb",
        };
        let called = ACTIONS.iter().chain([&ECS_DESCRIBE_INTERFACES, &VPC_DESCRIBE_VPC]);
        let called = called.map(|action| format!("{}:{}", service(action), action.name));
        // ECS has actions of the same names, for its security groups.
        assert_eq!(allowed, called.chain(["ecs:TagResources".into(), "ecs:UntagResources".into()]).collect());
    }

    #[test]
    fn an_error_is_told_by_its_code_in_any_letter_case() {
        let full = "The quota of nlb_quota_loadbalancer_listeners_num is exceeded, usage 50/50.";
        for (status, code, message, fault) in [
            (404, "ResourceNotFound.loadBalancer", "", Fault::NotFound),
            (404, "ResourceNotFound.LoadBalancer", "", Fault::NotFound),
            (404, "ResourceNotFound.Ecs", "", Fault::Refused),
            (400, "IncorrectStatus.serverGroup", "", Fault::Busy),
            (400, "IncorrectStatus.Eni", "", Fault::Refused),
            (400, "Conflict.Lock", "", Fault::Busy),
            (400, "Conflict.Port", "", Fault::Conflict),
            (400, "QuotaExceeded.QuotaInsufficient", full, Fault::Quota(Quota::ListenersPerInstance)),
            (400, "QuotaExceeded.QuotaInsufficient", "", Fault::Quota(Quota::Other)),
        ] {
            let refusal =
                Refusal { action: CREATE_LISTENER.name, status, code: code.into(), message: message.into() };
            assert_eq!(refusal.fault(classify), fault, "{refusal:?}");
        }
    }
}
