"""Drives every NLB and security group action of the emulator with Alibaba Cloud's own SDKs."""

import harness
from alibaba import Sdk
from harness import expect

REGION = {"RegionId": "cn-hangzhou"}
nlb = Sdk("alibabacloud_nlb20220430", REGION)
ecs = Sdk("alibabacloud_ecs20140526", REGION)
SDK_BY_VERSION = {"2022-04-30": nlb, "2014-05-26": ecs}

TAG = [{"Key": "note", "Value": "a+b/c=d@e"}]
ZONES = [{"ZoneId": "cn-hangzhou-a", "VSwitchId": "vsw-a"}, {"ZoneId": "cn-hangzhou-b", "VSwitchId": "vsw-b"}]


def job(action, **params):
    """Makes a write, and checks that both ways to ask say that its job succeeded."""
    reply = nlb(action, **params)
    expect(nlb("GetJobStatus", JobId=reply["JobId"]), Status="Succeeded")
    expect(nlb("ListAsynJobs", JobIds=[reply["JobId"]])["Jobs"][0], Status="Succeeded")
    return reply


def instance():
    assert len(nlb("DescribeZones")["Zones"]) >= 2
    order = {"VpcId": "vpc-1", "AddressType": "Intranet", "AddressIpVersion": "DualStack", "ZoneMappings": ZONES}
    created = nlb("CreateLoadBalancer", **order, Tag=TAG, DeletionProtectionConfig={"Enabled": True})
    lb = {"LoadBalancerId": created["LoadbalancerId"]}
    job("UpdateLoadBalancerAttribute", **lb, LoadBalancerName="shop", CrossZoneEnabled=False)
    job("UpdateLoadBalancerZones", **lb, ZoneMappings=ZONES + [{"ZoneId": "cn-hangzhou-c", "VSwitchId": "vsw-c"}])
    job("UpdateLoadBalancerAddressTypeConfig", **lb, AddressType="Internet")
    for action in ["AttachCommonBandwidthPackageToLoadBalancer", "DetachCommonBandwidthPackageFromLoadBalancer"]:
        job(action, **lb, BandwidthPackageId="cbwp-1")
    nlb("EnableLoadBalancerIpv6Internet", **lb)
    nlb("DisableLoadBalancerIpv6Internet", **lb)
    shown = nlb("GetLoadBalancerAttribute", **lb)
    expect(shown, LoadBalancerName="shop", CrossZoneEnabled=False, AddressType="Internet")
    assert len(shown["ZoneMappings"]) == 3
    expect(nlb("ListLoadBalancers", Tag=TAG)["LoadBalancers"][0], **lb)

    resource = {"ResourceType": "loadbalancer", "ResourceId": [lb["LoadBalancerId"]]}
    nlb("TagResources", **resource, Tag=[{"Key": "team", "Value": "red"}])
    nlb("UntagResources", **resource, TagKey=["note"])
    assert [tag["TagKey"] for tag in nlb("ListTagResources", **resource)["TagResources"]] == ["team"]
    return lb


def server_group():
    check = {"HealthCheckType": "HTTP", "HealthCheckUrl": "/up", "HealthCheckHttpCode": ["http_2xx", "http_3xx"]}
    order = {"VpcId": "vpc-1", "ServerGroupName": "web", "PreserveClientIpEnabled": False}
    created = job("CreateServerGroup", **order, HealthCheckConfig=check, Tag=TAG)
    group = {"ServerGroupId": created["ServerGroupId"]}
    job("UpdateServerGroupAttribute", **group, Scheduler="Wlc")
    [shown] = nlb("ListServerGroups", ServerGroupIds=list(group.values()))["ServerGroups"]
    expect(shown, Scheduler="Wlc")
    expect(shown["HealthCheck"], **check)

    first, second = [{"ServerType": "Ecs", "ServerId": id, "Port": 30080} for id in ["i-1", "i-2"]]
    job("AddServersToServerGroup", **group, Servers=[first, second])
    job("UpdateServerGroupServersAttribute", **group, Servers=[first | {"Weight": 7}])
    job("RemoveServersFromServerGroup", **group, Servers=[second])
    [server] = nlb("ListServerGroupServers", **group)["Servers"]
    expect(server, **first, Weight=7)
    return group


def listener(lb, group):
    tls = {"ListenerProtocol": "TCPSSL", "ListenerPort": 8443, "CertificateIds": ["cert-1"]}
    it = {"ListenerId": job("CreateListener", **lb, **group, **tls, Tag=TAG)["ListenerId"]}
    nlb.refuses("Conflict.Port", "CreateListener", **lb, **group, **tls)
    header = {"ProxyProtocolEnabled": True, "ProxyProtocolV2Config": {"Ppv2VpcIdEnabled": True}}
    job("UpdateListenerAttribute", **it, **header, IdleTimeout=30)
    job("StopListener", **it)
    job("StartListener", **it)
    expect(nlb("GetListenerAttribute", **it), **tls, IdleTimeout=30, ListenerStatus="Running")
    expect(nlb("ListListeners", LoadBalancerIds=list(lb.values()))["Listeners"][0], **it, **group)
    nlb("GetListenerHealthStatus", **it)

    job("AssociateAdditionalCertificatesWithListener", **it, AdditionalCertificateIds=["cert-2"])
    assert len(nlb("ListListenerCertificates", **it)["Certificates"]) == 2
    job("DisassociateAdditionalCertificatesWithListener", **it, AdditionalCertificateIds=["cert-2"])
    job("DeleteListener", **it)


def security_group(lb):
    it = {"SecurityGroupId": ecs("CreateSecurityGroup", VpcId="vpc-1", Tag=TAG)["SecurityGroupId"]}
    ecs("ModifySecurityGroupAttribute", **it, SecurityGroupName="office")
    expect(ecs("DescribeSecurityGroups", Tag=TAG)["SecurityGroups"]["SecurityGroup"][0], SecurityGroupName="office")
    rule = {"IpProtocol": "TCP", "PortRange": "80/80", "SourceCidrIp": "192.0.2.0/24", "Priority": "1"}
    ecs("AuthorizeSecurityGroup", **it, Permissions=[rule])
    [shown] = ecs("DescribeSecurityGroupAttribute", **it)["Permissions"]["Permission"]
    expect(shown, **rule, Policy="Accept")
    rule |= {"IpProtocol": "ALL", "PortRange": "-1/-1"}
    ecs("ModifySecurityGroupRule", **it, SecurityGroupRuleId=shown["SecurityGroupRuleId"], **rule)
    expect(ecs("DescribeSecurityGroupAttribute", **it)["Permissions"]["Permission"][0], **rule)
    ecs("RevokeSecurityGroup", **it, SecurityGroupRuleId=[shown["SecurityGroupRuleId"]])
    job("LoadBalancerJoinSecurityGroup", **lb, SecurityGroupIds=list(it.values()))
    job("LoadBalancerLeaveSecurityGroup", **lb, SecurityGroupIds=list(it.values()))
    ecs("DeleteSecurityGroup", **it)


lb, group = instance(), server_group()
listener(lb, group)
security_group(lb)
job("DeleteServerGroup", **group)
nlb("UpdateLoadBalancerProtection", **lb, DeletionProtectionEnabled=False)
job("DeleteLoadBalancer", **lb)

actions = harness.actions("alibaba-nlb")
harness.expect_all_succeeded("alibaba-nlb", [action["name"] for action in actions])
unknown = {action["name"]: SDK_BY_VERSION[action["api"]].unknown_params(action) for action in actions}
assert not any(unknown.values()), f"the SDK lacks parameters: { {name: it for name, it in unknown.items() if it} }"
print(f"{len(actions)} actions agree with the SDKs")
