//! What a person does in a vendor's console, in the same words for every cloud.

use fairlead_emulator::{
    ApiError,
    Cloud::{AlibabaElb, AlibabaNlb, AlibabaSlb, BaiduBlb, VolcengineClb},
    Emulator, Server,
    snapshot::{Instance, Listener},
};
use serde_json::Value;

use crate::{Json, Site};

type Done<T = ()> = Result<T, ApiError>;

/// The backend port of the listeners that are made here.
const HAND_MADE_PORT: u16 = 9999;

pub struct Console<'a> {
    pub emulator: &'a Emulator,
    pub site: &'static Site,
}

impl Console<'_> {
    /// `params` are `name=value` pairs, apart by spaces.
    pub fn call(&self, action: &str, params: &str) -> Done<Value> {
        let params: Vec<_> = params.split_whitespace().filter_map(|pair| pair.split_once('=')).collect();
        self.emulator.console(self.site.cloud, action, &params)
    }

    fn make(&self, action: &str, params: &str, id_field: &str) -> Done<String> {
        Ok(self.call(action, params)?[id_field].text().to_owned())
    }

    /// A private instance that no controller owns. Returns its ID.
    pub fn create_instance(&self) -> Done<String> {
        let Site { region, vpc, subnet, .. } = self.site;
        let (params, id_field) = match self.site.cloud {
            AlibabaSlb => (
                format!(
                    "RegionId={region} AddressType=intranet VpcId={vpc} VSwitchId={subnet} LoadBalancerSpec=slb.s1.small"
                ),
                "LoadBalancerId",
            ),
            AlibabaElb => (
                format!(
                    "EnsRegionId={region} NetworkId={vpc} VSwitchId={subnet} PayType=PostPaid LoadBalancerSpec=elb.s2.small"
                ),
                "LoadBalancerId",
            ),
            VolcengineClb => (format!("RegionId={region} SubnetId={subnet} Type=private"), "LoadBalancerId"),
            BaiduBlb => (format!("vpcId={vpc} subnetId={subnet}"), "blbId"),
            AlibabaNlb => {
                let zone = |n, letter, id| {
                    format!("ZoneMappings.{n}.ZoneId={region}-{letter} ZoneMappings.{n}.VSwitchId={id}")
                };
                let zones =
                    [zone(1, 'a', *subnet), zone(2, 'b', self.site.second_subnet.unwrap_or_default())]
                        .join(" ");
                (format!("AddressType=Intranet VpcId={vpc} {zones}"), "LoadbalancerId")
            }
        };
        let id = self.make("CreateLoadBalancer", &params, id_field)?;
        if self.site.cloud == AlibabaElb {
            self.call("SetLoadBalancerStatus", &format!("LoadBalancerId={id} LoadBalancerStatus=Active"))?;
        }
        Ok(id)
    }

    /// A running TCP listener that bears no owner tag, with an empty group where the cloud needs one.
    pub fn create_listener(&self, instance: &str, port: u16) -> Done {
        match self.site.cloud {
            AlibabaSlb | AlibabaElb => {
                let listener = format!("LoadBalancerId={instance} ListenerPort={port}");
                let bandwidth = if self.site.cloud == AlibabaSlb { "Bandwidth=-1" } else { "" };
                self.call(
                    "CreateLoadBalancerTCPListener",
                    &format!("{listener} BackendServerPort={HAND_MADE_PORT} {bandwidth}"),
                )?;
                self.call("StartLoadBalancerListener", &format!("{listener} ListenerProtocol=tcp"))
            }
            VolcengineClb => {
                let group = self.create_empty_group(instance)?;
                self.call(
                    "CreateListener",
                    &format!("LoadBalancerId={instance} Protocol=TCP Port={port} ServerGroupId={group}"),
                )
            }
            AlibabaNlb => {
                let listener = format!("LoadBalancerId={instance} ListenerProtocol=TCP ListenerPort={port}");
                self.call(
                    "CreateListener",
                    &format!("{listener} ServerGroupId={}", self.create_regional_group()?),
                )
            }
            BaiduBlb => self.call(
                "CreateAppTCPListener",
                &format!("blbId={instance} listenerPort={port} scheduler=RoundRobin"),
            ),
        }
        .map(drop)
    }

    /// On SLB or CLB. Returns its ID.
    pub fn create_empty_group(&self, instance: &str) -> Done<String> {
        let kind = if self.site.cloud == AlibabaSlb { "VServerGroup" } else { "ServerGroup" };
        self.make(&format!("Create{kind}"), &format!("LoadBalancerId={instance}"), &format!("{kind}Id"))
    }

    /// On SLB or CLB: a running HTTP listener that forwards only the path `/shop` to `group`.
    pub fn create_listener_with_a_rule(&self, instance: &str, port: u16, group: &str) -> Done {
        let default = self.create_empty_group(instance)?;
        let rule = if self.site.cloud == AlibabaSlb {
            let listener = format!("LoadBalancerId={instance} ListenerPort={port}");
            self.call(
                "CreateLoadBalancerHTTPListener",
                &format!("{listener} HealthCheck=off VServerGroupId={default}"),
            )?;
            self.call("StartLoadBalancerListener", &listener)?;
            format!(r#"{listener} RuleList=[{{"RuleName":"shop","Url":"/shop","VServerGroupId":"{group}"}}]"#)
        } else {
            let params =
                format!("LoadBalancerId={instance} Protocol=HTTP Port={port} ServerGroupId={default}");
            let listener = self.make("CreateListener", &params, "ListenerId")?;
            format!("ListenerId={listener} Rules.1.Url=/shop Rules.1.ServerGroupId={group}")
        };
        self.call("CreateRules", &rule).map(drop)
    }

    /// An empty TCP group of NLB that bears no owner tag. Returns its ID.
    pub fn create_regional_group(&self) -> Done<String> {
        self.make(
            "CreateServerGroup",
            &format!("ServerGroupName=by-hand VpcId={}", self.site.vpc),
            "ServerGroupId",
        )
    }

    /// A security group that accepts `range` at the highest priority, and drops all other clients at the lowest.
    /// Returns its ID.
    pub fn create_security_group(&self, range: &str) -> Done<String> {
        let console = Self { site: Site::of(AlibabaNlb), ..*self };
        let params = format!("VpcId={} SecurityGroupType=enterprise", self.site.vpc);
        let id = console.make("CreateSecurityGroup", &params, "SecurityGroupId")?;
        for (policy, priority, source) in [("accept", 1, range), ("drop", 100, "0.0.0.0/0")] {
            let rule = format!(
                "Policy={policy} Priority={priority} IpProtocol=ALL PortRange=-1/-1 SourceCidrIp={source}"
            );
            let rule = rule.replace(' ', " Permissions.1.");
            console.call("AuthorizeSecurityGroup", &format!("SecurityGroupId={id} Permissions.1.{rule}"))?;
        }
        Ok(id)
    }

    /// A group that bears no owner tag, with one server. Where backends hang on the instance, it joins those.
    pub fn create_group(&self, instance: &str, server: &Server) -> Done {
        let (id, ip, port) = (&server.id, server.ip, HAND_MADE_PORT);
        match self.site.cloud {
            AlibabaSlb => self.call(
                "CreateVServerGroup",
                &format!(
                    r#"LoadBalancerId={instance} BackendServers=[{{"ServerId":"{id}","Port":"{port}"}}]"#
                ),
            ),
            AlibabaElb => self.call(
                "AddBackendServers",
                &format!(r#"LoadBalancerId={instance} BackendServers=[{{"ServerId":"{id}"}}]"#),
            ),
            VolcengineClb => {
                let member = format!(
                    "Servers.1.Type=ecs Servers.1.InstanceId={id} Servers.1.Ip={ip} Servers.1.Port={port}"
                );
                self.call("CreateServerGroup", &format!("LoadBalancerId={instance} {member}"))
            }
            AlibabaNlb => {
                let member =
                    format!("Servers.1.ServerType=Ecs Servers.1.ServerId={id} Servers.1.Port={port}");
                self.call(
                    "AddServersToServerGroup",
                    &format!("ServerGroupId={} {member}", self.create_regional_group()?),
                )
            }
            BaiduBlb => {
                let member = format!("backendServerList.1.instanceId={id} backendServerList.1.weight=100");
                self.call("CreateAppServerGroup", &format!("blbId={instance} {member}"))
            }
        }
        .map(drop)
    }

    pub fn delete_listener(&self, instance: &Instance, listener: &Listener) -> Done {
        let (id, port, protocol) = (&instance.id, listener.port, listener.protocol.name());
        match self.site.cloud {
            AlibabaSlb | AlibabaElb => {
                let params = format!("LoadBalancerId={id} ListenerPort={port} ListenerProtocol={protocol}");
                // Some clouds delete only a stopped listener, and some refuse to stop one twice.
                let _ = self.call("StopLoadBalancerListener", &params);
                self.call("DeleteLoadBalancerListener", &params)
            }
            VolcengineClb => {
                self.call("DeleteListener", &format!("ListenerId={}", self.clb_listener(id, listener)?))
            }
            AlibabaNlb => {
                self.call("DeleteListener", &format!("ListenerId={}", self.nlb_listener(id, listener)?))
            }
            BaiduBlb => {
                let kind = protocol.to_uppercase();
                self.call(
                    "DeleteAppListeners",
                    &format!("blbId={id} portTypeList.1.port={port} portTypeList.1.type={kind}"),
                )
            }
        }
        .map(drop)
    }

    fn clb_listener(&self, instance: &str, listener: &Listener) -> Done<String> {
        let reply = self.call("DescribeListeners", &format!("LoadBalancerId={instance} PageSize=100"))?;
        let is_it = |found: &&Value| {
            found["Port"] == listener.port
                && found["Protocol"].text().eq_ignore_ascii_case(listener.protocol.name())
        };
        Ok(reply["Listeners"]
            .items()
            .iter()
            .find(is_it)
            .map_or("", |found| found["ListenerId"].text())
            .to_owned())
    }

    pub fn nlb_listener(&self, instance: &str, listener: &Listener) -> Done<String> {
        let reply = self.call("ListListeners", &format!("LoadBalancerIds.1={instance} MaxResults=100"))?;
        let is_it = |found: &&Value| {
            found["ListenerPort"] == listener.port
                && found["ListenerProtocol"] == listener.attributes["ListenerProtocol"]
        };
        Ok(reply["Listeners"]
            .items()
            .iter()
            .find(is_it)
            .map_or("", |found| found["ListenerId"].text())
            .to_owned())
    }

    /// Takes the listener's first backend out of its group.
    pub fn remove_backend(&self, instance: &Instance, listener: &Listener) -> Done {
        let (Some(group), Some(backend)) = (&listener.group_id, listener.backends.first()) else {
            return Ok(());
        };
        let (id, server, ip, port) = (&instance.id, &backend.server_id, backend.ip, backend.port);
        let is_node = server.starts_with("i-");
        match self.site.cloud {
            AlibabaSlb => {
                let kind =
                    if is_node { String::new() } else { format!(r#","Type":"eni","ServerIp":"{ip}""#) };
                let servers = format!(r#"[{{"ServerId":"{server}","Port":"{port}"{kind}}}]"#);
                self.call(
                    "RemoveVServerGroupBackendServers",
                    &format!("VServerGroupId={group} BackendServers={servers}"),
                )
            }
            AlibabaElb => self.call(
                "RemoveBackendServers",
                &format!(r#"LoadBalancerId={id} BackendServers=[{{"ServerId":"{server}"}}]"#),
            ),
            VolcengineClb => {
                let reply = self.call("DescribeServerGroupAttributes", &format!("ServerGroupId={group}"))?;
                let member = reply["Servers"][0]["ServerId"].text();
                self.call(
                    "RemoveServerGroupBackendServers",
                    &format!("ServerGroupId={group} ServerIds.1={member}"),
                )
            }
            AlibabaNlb => {
                let kind = if is_node { "Ecs" } else { "Eni" };
                let member =
                    format!("Servers.1.ServerType={kind} Servers.1.ServerId={server} Servers.1.Port={port}");
                self.call("RemoveServersFromServerGroup", &format!("ServerGroupId={group} {member}"))
            }
            BaiduBlb if is_node => {
                self.call("DeleteBlbRs", &format!("blbId={id} sgId={group} backendServerIdList.1={server}"))
            }
            BaiduBlb => {
                let group = format!("blbId={id} ipGroupId={group}");
                let reply = self.call("DescribeAppIpGroupMember", &group)?;
                let member = reply["memberList"][0]["memberId"].text();
                self.call("DeleteAppIpGroupMember", &format!("{group} memberIdList.1={member}"))
            }
        }
        .map(drop)
    }

    /// Takes away all the tags of an instance, or the name of one that has none.
    pub fn remove_marks(&self, instance: &Instance) -> Done {
        let (id, region) = (&instance.id, self.site.region);
        if self.site.cloud == AlibabaElb {
            self.call(
                "ModifyLoadBalancerAttribute",
                &format!("LoadBalancerId={id} LoadBalancerName=renamed"),
            )?;
        }
        for (key, value) in &instance.tags {
            match self.site.cloud {
                AlibabaSlb | AlibabaElb => self.call(
                    "UntagResources",
                    &format!("ResourceType=instance ResourceId.1={id} TagKey.1={key}"),
                ),
                AlibabaNlb => self.call(
                    "UntagResources",
                    &format!("ResourceType=loadbalancer ResourceId.1={id} TagKey.1={key}"),
                ),
                VolcengineClb => self
                    .call("UntagResources", &format!("ResourceType=CLB ResourceIds.1={id} TagKeys.1={key}")),
                BaiduBlb => {
                    let untag = |service| {
                        let resource = format!(
                            "resources.1.resourceId={id} resources.1.serviceType={service} resources.1.region={region}"
                        );
                        self.call(
                            "DeleteAssociationsByTag",
                            &format!("tagKey={key} tagValue={value} serviceType={service} {resource}"),
                        )
                    };
                    untag("BLB").or_else(|_| untag("APPBLB"))
                }
            }?;
        }
        Ok(())
    }

    /// Deletes an instance, whatever protects it.
    pub fn delete_instance(&self, id: &str) -> Done {
        match self.site.cloud {
            AlibabaSlb => {
                self.call(
                    "SetLoadBalancerDeleteProtection",
                    &format!("LoadBalancerId={id} DeleteProtection=off"),
                )?;
                self.call("DeleteLoadBalancer", &format!("LoadBalancerId={id}"))
            }
            AlibabaNlb => {
                self.call(
                    "UpdateLoadBalancerProtection",
                    &format!("LoadBalancerId={id} DeletionProtectionEnabled=false"),
                )?;
                self.call("DeleteLoadBalancer", &format!("LoadBalancerId={id}"))
            }
            AlibabaElb | VolcengineClb => self.call("DeleteLoadBalancer", &format!("LoadBalancerId={id}")),
            BaiduBlb => {
                self.call("UpdateLoadBalancer", &format!("blbId={id} allowDelete=true"))?;
                self.call("DeleteLoadBalancer", &format!("blbId={id}"))
            }
        }
        .map(drop)
    }
}
