//! The calls that we make, and how they are sent.

use fairlead_cloud_client::{
    Action, Client, Connection, Endpoint, SettingsError,
    wire::{Params, numbered_pages},
};
use fairlead_model::CloudResult;
use http::Method;
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::{credentials, reply, sign::Unsigned, wire::Page};

/// Only this module can make one, so the list that the IAM policy is checked against is complete.
#[derive(Clone, Copy)]
pub struct Api(Service, Action);

#[derive(Clone, Copy)]
enum Service {
    Clb,
    Vpc,
    Sts,
}

macro_rules! apis {
    ($($name:ident: $service:ident $action:expr;)*) => {
        $(pub const $name: Api = Api(Service::$service, $action);)*
        #[cfg(test)]
        const ALL: &[Api] = &[$($name),*];
    };
}

apis! {
    CALLER: Sts Action::read("GetCallerIdentity");

    LIST_INSTANCES: Clb Action::read("DescribeLoadBalancers");
    DESCRIBE_INSTANCE: Clb Action::read("DescribeLoadBalancerAttributes");
    CREATE_INSTANCE: Clb Action::write("CreateLoadBalancer");
    MODIFY_INSTANCE: Clb Action::write("ModifyLoadBalancerAttributes");
    CONVERT_BILLING: Clb Action::write("ConvertLoadBalancerBillingType");
    DELETE_INSTANCE: Clb Action::write("DeleteLoadBalancer");
    TAG: Clb Action::write("TagResources");
    UNTAG: Clb Action::write("UntagResources");

    LIST_LISTENERS: Clb Action::read("DescribeListeners");
    LIST_HEALTH: Clb Action::read("DescribeListenerHealth");
    LIST_RULES: Clb Action::read("DescribeRules");
    CREATE_LISTENER: Clb Action::write("CreateListener");
    MODIFY_LISTENER: Clb Action::write("ModifyListenerAttributes");
    DELETE_LISTENER: Clb Action::write("DeleteListener");

    DESCRIBE_GROUP: Clb Action::read("DescribeServerGroupAttributes");
    CREATE_GROUP: Clb Action::write("CreateServerGroup");
    MODIFY_GROUP: Clb Action::write("ModifyServerGroupAttributes");
    DELETE_GROUP: Clb Action::write("DeleteServerGroup");
    ADD_BACKENDS: Clb Action::write("AddServerGroupBackendServers");
    REMOVE_BACKENDS: Clb Action::write("RemoveServerGroupBackendServers");

    LIST_ACLS: Clb Action::read("DescribeAcls");
    DESCRIBE_ACL: Clb Action::read("DescribeAclAttributes");
    CREATE_ACL: Clb Action::write("CreateAcl");
    MODIFY_ACL: Clb Action::write("ModifyAclAttributes");
    DELETE_ACL: Clb Action::write("DeleteAcl");
    ADD_RANGES: Clb Action::write("AddAclEntries");
    REMOVE_RANGES: Clb Action::write("RemoveAclEntries");

    // No rate is published for any call. The vendor's Terraform provider holds this one to 4.
    LIST_INTERFACES: Vpc Action::read("DescribeNetworkInterfaces").per_second(4.0);
    DESCRIBE_VPC: Vpc Action::read("DescribeVpcAttributes");
    JOIN_PACKAGE: Vpc Action::write("AddBandwidthPackageIp");
    LEAVE_PACKAGE: Vpc Action::write("RemoveBandwidthPackageIp");
}

impl Api {
    pub const fn action(self) -> Action {
        self.1
    }
}

impl Service {
    fn name(self) -> &'static str {
        match self {
            Self::Clb => "clb",
            Self::Vpc => "vpc",
            Self::Sts => "sts",
        }
    }

    fn host(self, region: &str) -> String {
        const WITH_OWN_HOSTS: [&str; 5] = [
            "ap-southeast-2",
            "ap-southeast-3",
            "cn-beijing-autodriving",
            "cn-beijing-selfdrive",
            "cn-shanghai-autodriving",
        ];
        if WITH_OWN_HOSTS.contains(&region) {
            format!("https://{}.{region}.volcengineapi.com", self.name())
        } else {
            SHARED_HOST.to_owned()
        }
    }
}

/// Inside a VPC, it resolves to a private address.
pub const SHARED_HOST: &str = "https://open.volcengineapi.com";
pub const PAGE_SIZE: usize = 100;

/// A write leaves its instance busy for a moment. The client's retry waits that out, which takes
/// fewer calls than polling after each write.
pub struct Gateway {
    client: Client,
    pub region: String,
    clb: Endpoint,
    vpc: Endpoint,
    sts: Endpoint,
}

impl Gateway {
    pub fn new(connection: &Connection) -> Result<Self, SettingsError> {
        let endpoint =
            |service: Service| connection.endpoints.or(service.name(), &service.host(&connection.region));
        Ok(Self {
            client: credentials::client(connection)?,
            region: connection.region.clone(),
            clb: endpoint(Service::Clb)?,
            vpc: endpoint(Service::Vpc)?,
            sts: endpoint(Service::Sts)?,
        })
    }

    pub async fn call<T: DeserializeOwned>(&self, api: Api, params: Params) -> CloudResult<T> {
        let Api(service, action) = api;
        let (endpoint, version, method, content_type) = match service {
            Service::Clb => (&self.clb, "2020-04-01", Method::GET, "text/plain"),
            Service::Vpc => (&self.vpc, "2020-04-01", Method::GET, "text/plain"),
            Service::Sts => (&self.sts, "2018-01-01", Method::POST, "application/x-www-form-urlencoded"),
        };
        let request = Unsigned {
            method,
            endpoint,
            region: &self.region,
            service: service.name(),
            params: &params.set("Action", action.name).set("Version", version),
            headers: &[("content-type", content_type)],
        };
        let sign = |keys: &_| request.sign(keys, jiff::Timestamp::now());
        self.client.call(action, sign, |response| reply::decode(action, response)).await
    }

    /// For a call whose result tells nothing.
    pub async fn send(&self, api: Api, params: Params) -> CloudResult<()> {
        self.call::<IgnoredAny>(api, params).await.map(drop)
    }

    pub async fn list<P: Page>(&self, api: Api, params: Params) -> CloudResult<Vec<P::Item>> {
        numbered_pages(api.action(), |number| {
            let params = params.clone().set("PageNumber", number).set("PageSize", PAGE_SIZE);
            async move { Ok(self.call::<P>(api, params).await?.split()) }
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_iam_policy_allows_exactly_our_calls() {
        let policy: serde_json::Value =
            serde_json::from_str(include_str!("../../../config/iam/volcengine-clb.json")).unwrap();
        let allowed: BTreeSet<String> =
            serde_json::from_value(policy["Statement"][0]["Action"].clone()).unwrap();
        let called = ALL.iter().map(|Api(service, action)| format!("{}:{}", service.name(), action.name));
        assert_eq!(allowed, called.collect());
    }

    #[test]
    fn a_few_regions_have_hosts_of_their_own() {
        assert_eq!(Service::Clb.host("cn-beijing"), "https://open.volcengineapi.com");
        assert_eq!(Service::Vpc.host("ap-southeast-3"), "https://vpc.ap-southeast-3.volcengineapi.com");
    }
}
