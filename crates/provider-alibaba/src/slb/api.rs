//! The calls that this provider makes, and what their errors mean.

use fairlead_cloud_client::Action;
use fairlead_model::{Fault, Quota};

use crate::gateway::{Refusal, actions};

/// The most instances that one read may name.
pub const IDS_PER_READ: usize = 10;

/// 90 calls a minute. No other rate is documented.
const SLOW: f64 = 1.5;

actions! {
    CREATE_INSTANCE = Action::write("CreateLoadBalancer");
    DESCRIBE_INSTANCES = Action::read("DescribeLoadBalancers");
    DELETE_INSTANCE = Action::write("DeleteLoadBalancer");
    SET_STATUS = Action::write("SetLoadBalancerStatus");
    SET_NAME = Action::write("SetLoadBalancerName");
    SET_DELETE_PROTECTION = Action::write("SetLoadBalancerDeleteProtection");
    SET_MODIFICATION_PROTECTION = Action::write("SetLoadBalancerModificationProtection");
    MODIFY_SPEC = Action::write("ModifyLoadBalancerInstanceSpec");
    MODIFY_INTERNET_SPEC = Action::write("ModifyLoadBalancerInternetSpec");
    MODIFY_CHARGE_TYPE = Action::write("ModifyLoadBalancerInstanceChargeType");
    TAG = Action::write("TagResources");
    UNTAG = Action::write("UntagResources");

    CREATE_TCP_LISTENER = Action::write("CreateLoadBalancerTCPListener").per_second(SLOW);
    CREATE_UDP_LISTENER = Action::write("CreateLoadBalancerUDPListener");
    CREATE_HTTP_LISTENER = Action::write("CreateLoadBalancerHTTPListener");
    CREATE_HTTPS_LISTENER = Action::write("CreateLoadBalancerHTTPSListener");
    SET_TCP_LISTENER = Action::write("SetLoadBalancerTCPListenerAttribute");
    SET_UDP_LISTENER = Action::write("SetLoadBalancerUDPListenerAttribute");
    SET_HTTP_LISTENER = Action::write("SetLoadBalancerHTTPListenerAttribute");
    SET_HTTPS_LISTENER = Action::write("SetLoadBalancerHTTPSListenerAttribute");
    DESCRIBE_LISTENERS = Action::read("DescribeLoadBalancerListeners");
    START_LISTENER = Action::write("StartLoadBalancerListener");
    DELETE_LISTENER = Action::write("DeleteLoadBalancerListener");
    DESCRIBE_HEALTH = Action::read("DescribeHealthStatus");

    DESCRIBE_CERTIFICATES = Action::read("DescribeServerCertificates");
    CREATE_DOMAIN = Action::write("CreateDomainExtension");
    DESCRIBE_DOMAINS = Action::read("DescribeDomainExtensions");
    SET_DOMAIN = Action::write("SetDomainExtensionAttribute");
    DELETE_DOMAIN = Action::write("DeleteDomainExtension");

    DESCRIBE_RULES = Action::read("DescribeRules");

    CREATE_GROUP = Action::write("CreateVServerGroup").per_second(SLOW);
    DESCRIBE_GROUPS = Action::read("DescribeVServerGroups");
    DESCRIBE_GROUP = Action::read("DescribeVServerGroupAttribute");
    SET_GROUP = Action::write("SetVServerGroupAttribute");
    DELETE_GROUP = Action::write("DeleteVServerGroup");
    ADD_BACKENDS = Action::write("AddVServerGroupBackendServers");
    REMOVE_BACKENDS = Action::write("RemoveVServerGroupBackendServers");

    CREATE_ACL = Action::write("CreateAccessControlList");
    DESCRIBE_ACLS = Action::read("DescribeAccessControlLists");
    DESCRIBE_ACL = Action::read("DescribeAccessControlListAttribute");
    RENAME_ACL = Action::write("SetAccessControlListAttribute");
    DELETE_ACL = Action::write("DeleteAccessControlList");
    ADD_ACL_ENTRIES = Action::write("AddAccessControlListEntry");
    REMOVE_ACL_ENTRIES = Action::write("RemoveAccessControlListEntry");


    VPC_DESCRIBE_EIPS = Action::read("DescribeEipAddresses");
}

/// The public host. The oldest regions, and those for finance and government, share one.
pub fn host(region: &str) -> String {
    match region {
        "cn-hangzhou"
        | "cn-shanghai-finance-1"
        | "cn-shenzhen-finance-1"
        | "cn-north-2-gov-1"
        | "cn-beijing-gov-1"
        | "cn-hangzhou-finance"
        | "cn-qingdao"
        | "cn-beijing"
        | "cn-shanghai"
        | "cn-shenzhen"
        | "cn-hongkong"
        | "ap-southeast-1"
        | "us-east-1"
        | "us-west-1" => "slb.aliyuncs.com".to_owned(),
        _ => format!("slb.{region}.aliyuncs.com"),
    }
}

/// Another vSwitch may still have an address.
pub const VSWITCH_FULL: [&str; 2] = ["VSwitchAvailableIpNotExist", "SubnetIpExhaust"];

pub fn classify(refusal: &Refusal) -> Option<Fault> {
    let is = |action: Action| refusal.action == action.name;
    let says = |text: &str| refusal.message.contains(text);
    let adds_backends = is(ADD_BACKENDS) || is(CREATE_GROUP);
    Some(match refusal.code.as_str() {
        // For a moment after its last listener has left it, a backend group can still count as used.
        "RspoolVipExist"
        | "AclEntryProcessing"
        | "BackendServer.configuring"
        | "DomainExtensionProcessing"
        | "OperationBusy"
        | "OperationFailed.ListenerStatusNotSupport"
        | "ServiceIsConfiguring"
        | "ServiceIsStopping"
        | "SystemBusy"
        | "VServerGroupProcessing" => Fault::Busy,
        "CreateOrderTimeout" | "OperationFailed.TokenIsProcessing" | "ProcessingSameRequest" => {
            Fault::Uncertain
        }

        "InvalidLoadBalancerId.NotFound" | "ListenerNotFound" => Fault::NotFound,
        _ if says("LoadBalancerId does not exist") => Fault::NotFound,
        "InvalidParameter" if says("VServerGroupId does not exist") => Fault::NotFound,
        "InvalidParameter" if says("specified resource does not exist") && !adds_backends => Fault::NotFound,
        // To a listener, an ACL is only something that it refers to.
        "AclNotExist" if refusal.action.contains("AccessControlList") => Fault::NotFound,

        "ListenerAlreadyExists" | "LX_REQUEST_TOKEN_CONFLICT" => Fault::Conflict,
        "InvalidParameter" if says("resource already exists") => Fault::Conflict,
        "OperationDenied.DeleteProtectionIsOn" => Fault::Protected,

        "InsufficientCapacity" | "OverQuota" | "ORDER.QUANTITY_INVALID" | "ORDER.QUOTA_EXCEEDED"
            if is(CREATE_INSTANCE) =>
        {
            Fault::Quota(Quota::Instances)
        }
        "ListenerNumberOverLimit" | "VipTooManyListeners" => Fault::Quota(Quota::ListenersPerInstance),
        "InsufficientCapacity" | "SizeLimitExceeded.Tag" | "TagCountLimit" | "TagCreateCountLimit" => {
            Fault::Quota(Quota::Other)
        }
        code if code.contains(INSTANCE_FULL) || says(INSTANCE_FULL) => {
            Fault::Quota(Quota::BackendsPerInstance)
        }
        // No source names the code for a server that is in too many backend groups; it is the one limit left.
        code if ["OverLimit", "Quota", "LimitExceed"].iter().any(|word| code.contains(word)) => {
            Fault::Quota(if adds_backends { Quota::GroupsPerBackend } else { Quota::Other })
        }
        _ => return None,
    })
}

const INSTANCE_FULL: &str = "InstanceBackendServerNumberOverLimit";

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        gateway::allowed_by,
        network::{ECS_DESCRIBE_INTERFACES, VPC_DESCRIBE_VPC},
    };

    #[test]
    fn the_ram_policy_allows_just_the_actions_that_are_called() {
        let allowed = allowed_by(include_str!("../../../../config/iam/alibaba-slb.json"));
        let service = |action: &Action| match action.name {
            "DescribeNetworkInterfaces" => "ecs",
            "DescribeEipAddresses" | "DescribeVpcAttribute" => "vpc",
            _ => "slb",
        };
        let called = ACTIONS
            .iter()
            .chain([&ECS_DESCRIBE_INTERFACES, &VPC_DESCRIBE_VPC])
            .map(|action| format!("{}:{}", service(action), action.name));
        assert_eq!(allowed, called.collect());
    }

    #[test]
    fn an_error_is_told_by_its_code_message_status_and_action() {
        let no_group = "The specified VServerGroupId does not exist.";
        for (action, status, code, message, fault) in [
            (ADD_BACKENDS, 404, "InvalidParameter", no_group, Fault::NotFound),
            (ADD_BACKENDS, 404, "InvalidServerId.NotFound", "", Fault::Refused),
            (ADD_BACKENDS, 503, "InvalidParameter", "", Fault::Uncertain),
            (ADD_BACKENDS, 400, "InvalidParameter", "Port is not valid.", Fault::Refused),
            (ADD_BACKENDS, 409, "BackendServer.configuring", "", Fault::Busy),
            (ADD_BACKENDS, 400, INSTANCE_FULL, "", Fault::Quota(Quota::BackendsPerInstance)),
            (CREATE_INSTANCE, 400, "OverQuota", "", Fault::Quota(Quota::Instances)),
            (CREATE_INSTANCE, 400, "CreateOrderTimeout", "", Fault::Uncertain),
            (CREATE_INSTANCE, 400, "PAY.INSUFFICIENT_BALANCE", "", Fault::Refused),
            (CREATE_ACL, 400, "OverQuota", "", Fault::Quota(Quota::Other)),
            (DELETE_ACL, 400, "AclNotExist", "", Fault::NotFound),
            (SET_TCP_LISTENER, 400, "AclNotExist", "", Fault::Refused),
            (DELETE_GROUP, 400, "RspoolRuleExist", "", Fault::Refused),
            (DELETE_GROUP, 400, "RspoolVipExist", "", Fault::Busy),
            (ADD_ACL_ENTRIES, 400, "AclEntryProcessing", "", Fault::Busy),
            (CREATE_DOMAIN, 400, "DomainExtensionProcessing", "", Fault::Busy),
            (CREATE_INSTANCE, 400, "InsufficientCapacity", "", Fault::Quota(Quota::Instances)),
            (CREATE_TCP_LISTENER, 400, "VipTooManyListeners", "", Fault::Quota(Quota::ListenersPerInstance)),
            (TAG, 400, "TagCreateCountLimit", "", Fault::Quota(Quota::Other)),
        ] {
            let refusal = Refusal { action: action.name, status, code: code.into(), message: message.into() };
            assert_eq!(refusal.fault(classify), fault, "{refusal:?}");
        }
    }
}
