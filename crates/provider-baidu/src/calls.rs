//! Every call that the provider makes. Baidu states no rate for any of them.

use fairlead_cloud_client::Action;
use http::Method;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    Blb,
    Eip,
    Tag,
    Vpc,
}

/// Its route is private, so that no call can be declared outside the list that the IAM test checks.
#[derive(Debug)]
pub struct Call {
    pub action: Action,
    pub service: Service,
    pub method: Method,
    route: &'static str,
}

impl Call {
    /// The path for the BLB, EIP or VPC that the call is about.
    pub fn path(&self, subject: &str) -> String {
        self.route.split('?').next().unwrap_or_default().replace("{}", subject)
    }

    /// A query key with no value, which tells actions on one path apart.
    pub fn flag(&self) -> Option<&'static str> {
        self.route.split_once('?').map(|(_, flag)| flag)
    }
}

macro_rules! action {
    (GET $name:literal) => {
        Action::read($name)
    };
    ($method:ident $name:literal) => {
        Action::write($name)
    };
}

macro_rules! calls {
    ($($name:ident = $action:literal, $service:ident $permission:ident, $method:ident $route:literal;)*) => {
        $(pub const $name: &Call = &Call {
            action: action!($method $action),
            service: Service::$service,
            method: Method::$method,
            route: $route,
        };)*

        #[cfg(test)]
        const PERMISSIONS: &[(&Call, &str)] = &[$(($name, stringify!($permission)),)*];
    };
}

calls! {
    GET_VPC = "QuerySpecifiedVpc", Vpc READ, GET "/v1/vpc/{}";

    LIST_BLBS = "DescribeAppBlbs", Blb READ, GET "/v1/appblb";
    LIST_CLASSIC_BLBS = "DescribeBlbs", Blb READ, GET "/v1/blb";
    GET_BLB = "DescribeAppBlb", Blb READ, GET "/v1/appblb/{}";
    CREATE_BLB = "CreateAppBlb", Blb FULL_CONTROL, POST "/v1/appblb";
    UPDATE_BLB = "UpdateAppBlb", Blb OPERATE, PUT "/v1/appblb/{}";
    DELETE_BLB = "ReleaseAppBlb", Blb FULL_CONTROL, DELETE "/v1/appblb/{}";

    LIST_LISTENERS = "DescribeAppBlbListener", Blb READ, GET "/v1/appblb/{}/listener";
    LIST_TCP_LISTENERS = "DescribeAppBlbTcpListener", Blb READ, GET "/v1/appblb/{}/TCPlistener";
    LIST_UDP_LISTENERS = "DescribeAppBlbUdpListener", Blb READ, GET "/v1/appblb/{}/UDPlistener";
    CREATE_TCP_LISTENER = "CreateAppBlbTcpListener", Blb OPERATE, POST "/v1/appblb/{}/TCPlistener";
    CREATE_UDP_LISTENER = "CreateAppBlbUdpListener", Blb OPERATE, POST "/v1/appblb/{}/UDPlistener";
    UPDATE_TCP_LISTENER = "UpdateAppBlbTcpListener", Blb OPERATE, PUT "/v1/appblb/{}/TCPlistener";
    UPDATE_UDP_LISTENER = "UpdateAppBlbUdpListener", Blb OPERATE, PUT "/v1/appblb/{}/UDPlistener";
    DELETE_LISTENERS = "DeleteAppBlbListener", Blb OPERATE, PUT "/v1/appblb/{}/listener?batchdelete";
    LIST_POLICIES = "DescribeAppBlbPolicy", Blb READ, GET "/v1/appblb/{}/policys";
    CREATE_POLICY = "CreateAppBlbPolicy", Blb OPERATE, POST "/v1/appblb/{}/policys";
    DELETE_POLICIES = "DeleteAppBlbPolicy", Blb OPERATE, PUT "/v1/appblb/{}/policys?batchdelete";

    LIST_SERVER_GROUPS = "DescribeAppBlbServerGroup", Blb READ, GET "/v1/appblb/{}/appservergroup";
    CREATE_SERVER_GROUP = "CreateAppBlbServerGroup", Blb OPERATE, POST "/v1/appblb/{}/appservergroup";
    UPDATE_SERVER_GROUP = "UpdateAppBlbServerGroup", Blb OPERATE, PUT "/v1/appblb/{}/appservergroup";
    DELETE_SERVER_GROUP = "DeleteAppBlbServerGroup", Blb OPERATE, PUT "/v1/appblb/{}/appservergroup?delete";
    CREATE_PORT = "CreateAppBlbServerGroupPort", Blb OPERATE, POST "/v1/appblb/{}/appservergroupport";
    UPDATE_PORT = "UpdateAppBlbServerGroupPort", Blb OPERATE, PUT "/v1/appblb/{}/appservergroupport";
    LIST_SERVERS = "DescribeAppBlbServerGroupRs", Blb READ, GET "/v1/appblb/{}/blbrs";
    ADD_SERVERS = "AddAppBlbServerGroupRs", Blb OPERATE, POST "/v1/appblb/{}/blbrs";
    WEIGH_SERVERS = "UpdateAppBlbServerGroupRs", Blb OPERATE, PUT "/v1/appblb/{}/blbrs";
    REMOVE_SERVERS = "DeleteAppBlbServerGroupRs", Blb OPERATE, PUT "/v1/appblb/{}/blbrs?batchdelete";

    LIST_IP_GROUPS = "DescribeAppBlbIpGroup", Blb READ, GET "/v1/appblb/{}/ipgroup";
    CREATE_IP_GROUP = "CreateAppBlbIpGroup", Blb OPERATE, POST "/v1/appblb/{}/ipgroup";
    UPDATE_IP_GROUP = "UpdateAppBlbIpGroup", Blb OPERATE, PUT "/v1/appblb/{}/ipgroup";
    DELETE_IP_GROUP = "DeleteAppBlbIpGroup", Blb OPERATE, PUT "/v1/appblb/{}/ipgroup?delete";
    CREATE_PROTOCOL = "CreateAppBlbIpGroupProtocol", Blb OPERATE, POST "/v1/appblb/{}/ipgroup/backendpolicy";
    UPDATE_PROTOCOL = "UpdateAppBlbIpGroupProtocol", Blb OPERATE, PUT "/v1/appblb/{}/ipgroup/backendpolicy";
    LIST_IP_MEMBERS = "DescribeAppBlbIpGroupMember", Blb READ, GET "/v1/appblb/{}/ipgroup/member";
    ADD_IP_MEMBERS = "CreateAppBlbIpGroupMember", Blb OPERATE, POST "/v1/appblb/{}/ipgroup/member";
    WEIGH_IP_MEMBERS = "UpdateAppBlbIpGroupMember", Blb OPERATE, PUT "/v1/appblb/{}/ipgroup/member";
    REMOVE_IP_MEMBERS = "DeleteAppBlbIpGroupMember", Blb OPERATE, PUT "/v1/appblb/{}/ipgroup/member?delete";

    LIST_EIPS = "QueryEipList", Eip READ, GET "/v1/eip";
    CREATE_EIP = "ApplyForEip", Eip FULL_CONTROL, POST "/v1/eip";
    BIND_EIP = "BindEip", Eip OPERATE, PUT "/v1/eip/{}?bind";
    UNBIND_EIP = "UnbindEip", Eip OPERATE, PUT "/v1/eip/{}?unbind";
    RESIZE_EIP = "EipBandwidthScalingCapacity", Eip FULL_CONTROL, PUT "/v1/eip/{}?resize";
    RELEASE_EIP = "ReleaseEip", Eip FULL_CONTROL, DELETE "/v1/eip/{}";

    FIND_BY_TAG = "TagsResources", Tag READ, GET "/v1/tag/tagResources";
    DEFINE_TAGS = "CreateTags", Tag FULL_CONTROL, PUT "/v1/tag?create";
    DELETE_TAGS = "DeleteTags", Tag FULL_CONTROL, PUT "/v1/tag?delete";
    ATTACH_TAG = "AttachTag", Tag FULL_CONTROL, POST "/v1/resource";
    DETACH_TAG = "DetachTag", Tag FULL_CONTROL, PUT "/v1/resource";
    REPLACE_TAGS = "CreateAndAssignTags", Tag FULL_CONTROL, POST "/v1/tag?createAndAssign";
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use serde_json::Value;

    use super::*;

    #[test]
    fn the_iam_policy_allows_what_the_calls_need_and_no_more() {
        let policy: Value = serde_json::from_str(include_str!("../../../config/iam/baidu-blb.json")).unwrap();
        let mut allowed = BTreeSet::new();
        for entry in policy["accessControlList"].as_array().unwrap() {
            assert_eq!(entry["effect"], "Allow");
            let permissions = entry["permission"].as_array().unwrap().iter();
            allowed
                .extend(permissions.map(|name| (entry["service"].as_str().unwrap(), name.as_str().unwrap())));
        }
        let needed = PERMISSIONS.iter().map(|(call, permission)| {
            let service = match call.service {
                Service::Blb => "bce:blb",
                Service::Eip => "bce:eip",
                Service::Tag => "bce:tag",
                Service::Vpc => "bce:network",
            };
            (service, *permission)
        });
        assert_eq!(allowed, needed.collect());
    }
}
