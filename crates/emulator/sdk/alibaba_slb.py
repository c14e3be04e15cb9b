"""Drives every SLB, ECS, VPC and STS action of the emulator with Alibaba Cloud's own SDKs."""

import json

import harness
from alibaba import Sdk
from harness import expect

REGION = {"RegionId": "cn-hangzhou"}
# The vendor's Go SDK reads or sends these, and its Python SDK does not.
GO_ONLY_REPLY_FIELDS = {"HealthCheckSwitch"}
GO_ONLY_UDP_PARAMS = {"ConnectionDrain", "ConnectionDrainTimeout"}
GO_ONLY_STS_PARAMS = {"RegionId"}

slb = Sdk("alibabacloud_slb20140515", REGION, GO_ONLY_REPLY_FIELDS)
ecs = Sdk("alibabacloud_ecs20140526", REGION)
vpc = Sdk("alibabacloud_vpc20160428", REGION)
sts = Sdk("alibabacloud_sts20150401")
SDK_BY_VERSION = {"2014-05-15": slb, "2014-05-26": ecs, "2016-04-28": vpc, "2015-04-01": sts}

AWKWARD_TEXT = "a b*c~d+e/f=g&h%i:j,k'(l)!负载均衡"
TAG = [{"Key": "note 备注", "Value": AWKWARD_TEXT}]
TAG_READ = [{"TagKey": "note 备注", "TagValue": AWKWARD_TEXT}]

COMMON = {"Description": "k8s/80/web", "Bandwidth": -1, "Scheduler": "rr"}
CHECK = {"HealthCheckConnectPort": 99, "HealthCheckInterval": 7, "HealthyThreshold": 4, "UnhealthyThreshold": 5}
HTTP_CHECK = {"HealthCheckURI": "/up", "HealthCheckDomain": "a.example", "HealthCheckHttpCode": "http_2xx,http_3xx"}
L4 = CHECK | {"HealthCheckConnectTimeout": 9}
L7 = CHECK | HTTP_CHECK | {
    "HealthCheck": "on", "HealthCheckMethod": "get", "HealthCheckTimeout": 8, "IdleTimeout": 30,
    "RequestTimeout": 90, "StickySession": "on", "StickySessionType": "insert", "CookieTimeout": 60,
    "XForwardedFor_proto": "on", "XForwardedFor_SLBPORT": "on", "XForwardedFor_ClientSrcPort": "on",
}
TCP = L4 | HTTP_CHECK | {
    "HealthCheckType": "http", "PersistenceTimeout": 10, "EstablishedTimeout": 100, "ConnectionDrain": "on",
    "ConnectionDrainTimeout": 20,
}
HTTPS = L7 | {"ServerCertificateId": "cert-1", "EnableHttp2": "off", "TLSCipherPolicy": "tls_cipher_policy_1_2"}
LISTENERS = {"TCP": (8053, TCP), "UDP": (8053, L4), "HTTPS": (8443, HTTPS), "HTTP": (8080, L7)}


def servers(*ids, **fields):
    return json.dumps([{"ServerId": id, "Port": "30080"} | fields for id in ids])


def public_instance():
    order = {"LoadBalancerName": "公网-1", "LoadBalancerSpec": "slb.s1.small", "ClientToken": "once", "Tag": TAG}
    order |= {"InternetChargeType": "paybybandwidth", "Bandwidth": 10, "DeleteProtection": "on"}
    created = slb("CreateLoadBalancer", **order)
    lb = {"LoadBalancerId": created["LoadBalancerId"]}
    expect(slb("CreateLoadBalancer", **order), **lb)

    slb("SetLoadBalancerName", **lb, LoadBalancerName="web")
    slb("SetLoadBalancerStatus", **lb, LoadBalancerStatus="inactive")
    protection = {"ModificationProtectionStatus": "ConsoleProtection", "ModificationProtectionReason": "by.us"}
    slb("SetLoadBalancerModificationProtection", **lb, **protection)
    slb("ModifyLoadBalancerInstanceSpec", **lb, LoadBalancerSpec="slb.s2.small")
    slb("ModifyLoadBalancerInternetSpec", **lb, Bandwidth=20)
    settings = protection | {"LoadBalancerName": "web", "LoadBalancerSpec": "slb.s2.small", "Bandwidth": 20}
    settings |= {"Address": created["Address"], "LoadBalancerStatus": "inactive", "Tags": {"Tag": TAG_READ}}
    expect(slb("DescribeLoadBalancerAttribute", **lb), **settings, InternetChargeType="paybybandwidth")
    for query in [{"Tag": TAG}, {"Tags": json.dumps(TAG_READ)}, {"LoadBalancerName": "other,web"}]:
        [listed] = slb("DescribeLoadBalancers", **query, PageNumber=1, PageSize=100)["LoadBalancers"]["LoadBalancer"]
        expect(listed, **settings, InternetChargeType="3", InternetChargeTypeAlias="paybybandwidth")

    slb("ModifyLoadBalancerInstanceChargeType", **lb, InstanceChargeType="PayByCLCU")
    slb.refuses("OperationDenied.PayByCLCU", "ModifyLoadBalancerInstanceSpec", **lb, LoadBalancerSpec="slb.s1.small")
    slb.refuses("OperationDenied.DeleteProtectionIsOn", "DeleteLoadBalancer", **lb)
    slb("SetLoadBalancerDeleteProtection", **lb, DeleteProtection="off")
    slb("DeleteLoadBalancer", **lb)
    slb.refuses("InvalidLoadBalancerId.NotFound", "DescribeLoadBalancerAttribute", **lb)


def group_of(lb):
    created = slb("CreateVServerGroup", **lb, VServerGroupName="a", BackendServers=servers("i-1"), Tag=TAG)
    group = {"VServerGroupId": created["VServerGroupId"]}
    slb("AddVServerGroupBackendServers", **group, BackendServers=servers("eni-1", Type="eni", ServerIp="10.1.0.2"))
    slb("ModifyVServerGroupBackendServers", **group, OldBackendServers=servers("i-1"), NewBackendServers=servers("i-2"))
    edited = servers("i-2", Weight="7", Description="k8s/web")
    slb("SetVServerGroupAttribute", **group, VServerGroupName="k8s/30080", BackendServers=edited)
    slb("RemoveVServerGroupBackendServers", **group, BackendServers=servers("i-1"))
    read = slb("DescribeVServerGroupAttribute", **group)
    expect(read, **lb, VServerGroupName="k8s/30080", Tags={"Tag": TAG_READ})
    pod, node = read["BackendServers"]["BackendServer"]
    expect(pod, ServerId="eni-1", ServerIp="10.1.0.2", Type="eni", Port=30080, Weight=100)
    expect(node, ServerId="i-2", Type="ecs", Weight=7, Description="k8s/web")
    return group


def acl():
    acl = {"AclId": slb("CreateAccessControlList", AclName="office/1", AddressIPVersion="ipv4", Tag=TAG)["AclId"]}
    entries = [{"entry": f"10.0.{n}.0/24", "comment": "lan"} for n in range(12)]
    slb("AddAccessControlListEntry", **acl, AclEntrys=json.dumps(entries))
    slb("RemoveAccessControlListEntry", **acl, AclEntrys=json.dumps(entries[:1]))
    last_page = {"AclEntry": [{"AclEntryIP": "10.0.9.0/24", "AclEntryComment": "lan"}]}
    expect(slb("DescribeAccessControlListAttribute", **acl, Page=2), TotalAclEntry=11, AclEntrys=last_page)
    [listed] = slb("DescribeAccessControlLists", AclName="office", Tag=TAG)["Acls"]["Acl"]
    expect(listed, **acl, AclName="office/1")
    slb("SetAccessControlListAttribute", **acl, AclName="office/2")
    expect(slb("DescribeAccessControlListAttribute", **acl), AclName="office/2")
    return acl


def listener(protocol, lb, group, acl):
    port, config = LISTENERS[protocol]
    which = lb | {"ListenerPort": port}
    general = COMMON | group | acl | {"AclStatus": "on", "AclType": "white"}
    sent = dict(config)
    if protocol in ("TCP", "UDP"):
        sent |= {"healthCheckInterval": sent.pop("HealthCheckInterval"), "ProxyProtocolV2Enabled": True}
        config = config | {"ProxyProtocolV2Enabled": "true", "HealthCheck": "on"}
    slb(f"CreateLoadBalancer{protocol}Listener", **which, **general, **sent, Tag=TAG)
    slb(f"SetLoadBalancer{protocol}ListenerAttribute", **which, VServerGroup="on", **group, HealthyThreshold=6)
    slb("StartLoadBalancerListener", **which, ListenerProtocol=protocol.lower())

    query = {"LoadBalancerId": [lb["LoadBalancerId"]], "ListenerProtocol": protocol.lower()}
    [read] = slb("DescribeLoadBalancerListeners", **query)["Listeners"]
    expect(read, **which, **general, Status="running", Tags=TAG_READ, AclIds=[acl["AclId"]])
    expect(read[f"{protocol}ListenerConfig"], **(config | {"HealthyThreshold": 6}))


def redirect(lb):
    forward = {"ListenerForward": "on", "ForwardPort": 8443}
    slb("CreateLoadBalancerHTTPListener", **lb, ListenerPort=8081, HealthCheck="off", **forward)
    listeners = slb("DescribeLoadBalancerAttribute", **lb)["ListenerPortsAndProtocol"]["ListenerPortAndProtocol"]
    expect(listeners[-1], ListenerPort=8081, ListenerProtocol="http", **forward)

    first = slb("DescribeLoadBalancerListeners", MaxResults=4)
    [last] = slb("DescribeLoadBalancerListeners", MaxResults=4, NextToken=first["NextToken"])["Listeners"]
    expect(last["HTTPListenerConfig"], **forward)
    slb("DeleteLoadBalancerListener", **lb, ListenerPort=8081)


def domains(lb):
    [certificate] = slb("DescribeServerCertificates", ServerCertificateId="cert-2")["ServerCertificates"]["ServerCertificate"]
    expect(certificate, ServerCertificateId="cert-2")
    https = lb | {"ListenerPort": 8443}
    created = slb("CreateDomainExtension", **https, Domain="*.example.com", ServerCertificateId="cert-1")
    domain = {"DomainExtensionId": created["DomainExtensionId"]}
    slb("SetDomainExtensionAttribute", **domain, ServerCertificateId="cert-2")
    [read] = slb("DescribeDomainExtensions", **https)["DomainExtensions"]["DomainExtension"]
    expect(read, **domain, Domain="*.example.com", ServerCertificateId="cert-2")
    slb("DeleteDomainExtension", **domain)


def rules(lb, group):
    http = lb | {"ListenerPort": 8080}
    rule = {"RuleName": "shop", "Url": "/shop"}
    [made] = slb("CreateRules", **http, RuleList=json.dumps([rule | group]))["Rules"]["Rule"]
    [read] = slb("DescribeRules", **http, ListenerProtocol="http")["Rules"]["Rule"]
    expect(read, **rule, **group, RuleId=made["RuleId"])
    [listed] = slb("DescribeVServerGroups", **lb, IncludeRule=True)["VServerGroups"]["VServerGroup"]
    expect(listed["AssociatedObjects"]["Rules"]["Rule"][0], **rule)


def tags(kind, id):
    resource = {"ResourceType": kind, "ResourceId": [id]}
    slb("TagResources", **resource, Tag=TAG + [{"Key": "empty", "Value": ""}])
    slb("UntagResources", **resource, TagKey=[TAG[0]["Key"]])
    [read] = slb("ListTagResources", **resource)["TagResources"]["TagResource"]
    expect(read, ResourceId=id, ResourceType=kind, TagKey="empty", TagValue="")


def network(lb):
    query = {"VpcId": "vpc-1", "Status": "InUse", "PrivateIpAddress": ["10.1.0.2"], "MaxResults": 100}
    [interface] = ecs("DescribeNetworkInterfaces", **query)["NetworkInterfaceSets"]["NetworkInterfaceSet"]
    expect(interface, NetworkInterfaceId="eni-1", Ipv6Sets={"Ipv6Set": [{"Ipv6Address": "fd00::1"}]})
    assert [ip["PrivateIpAddress"] for ip in interface["PrivateIpSets"]["PrivateIpSet"]] == ["10.1.0.1", "10.1.0.2"]
    expect(vpc("DescribeVpcAttribute", VpcId="vpc-1"), CidrBlock="10.0.0.0/8", VSwitchIds={"VSwitchId": ["vsw-1"]})
    expect(vpc("DescribeVSwitches", VpcId="vpc-1")["VSwitches"]["VSwitch"][0], VSwitchId="vsw-1")

    allocated = vpc("AllocateEipAddress")
    eip = {"AllocationId": allocated["AllocationId"]}
    binding = eip | {"InstanceType": "SlbInstance", "InstanceId": lb["LoadBalancerId"]}
    vpc("AssociateEipAddress", **binding)
    query = {"AssociatedInstanceType": "SlbInstance", "AssociatedInstanceId": lb["LoadBalancerId"]}
    [read] = vpc("DescribeEipAddresses", **query)["EipAddresses"]["EipAddress"]
    expect(read, **binding, IpAddress=allocated["EipAddress"])
    vpc("UnassociateEipAddress", **binding)
    vpc("ReleaseEipAddress", **eip)


def private_instance():
    created = slb("CreateLoadBalancer", VpcId="vpc-1", VSwitchId="vsw-1", InstanceChargeType="PayByCLCU")
    expect(created, NetworkType="vpc", VpcId="vpc-1")
    lb = {"LoadBalancerId": created["LoadBalancerId"]}
    group, whitelist = group_of(lb), acl()
    for protocol in LISTENERS:
        listener(protocol, lb, group, whitelist)
    redirect(lb)
    domains(lb)
    rules(lb, group)
    network(lb)
    tags("instance", lb["LoadBalancerId"])
    tags("listener", lb["LoadBalancerId"] + "_https_8443")
    tags("vservergroup", group["VServerGroupId"])
    tags("acl", whitelist["AclId"])

    [listed] = slb("DescribeVServerGroups", **lb, IncludeListener=True, IncludeRule=True)["VServerGroups"]["VServerGroup"]
    expect(listed, **group, ServerCount=2)
    assert len(listed["AssociatedObjects"]["Listeners"]["Listener"]) == len(LISTENERS)
    users = slb("DescribeAccessControlListAttribute", **whitelist)["RelatedListeners"]["RelatedListener"]
    expect(users[0], **lb, ListenerPort=8053, Protocol="tcp", AclType="white")
    health = slb("DescribeHealthStatus", **lb, ListenerPort=8443)["BackendServers"]["BackendServer"]
    expect(health[1], ServerId="i-2", Port=30080, ListenerPort=8443, ServerHealthStatus="normal")

    slb.refuses("RspoolVipExist", "DeleteVServerGroup", **group)
    slb.refuses("AclInUsed", "DeleteAccessControlList", **whitelist)
    for protocol, (port, _) in LISTENERS.items():
        slb("StopLoadBalancerListener", **lb, ListenerPort=port, ListenerProtocol=protocol.lower())
        slb("DeleteLoadBalancerListener", **lb, ListenerPort=port, ListenerProtocol=protocol.lower())
    slb("DeleteVServerGroup", **group)
    slb("DeleteAccessControlList", **whitelist)
    slb("DeleteLoadBalancer", **lb)


def credentials():
    role = {"RoleArn": "acs:ram::1:role/lb", "OIDCProviderArn": "acs:ram::1:oidc-provider/k8s", "RoleSessionName": "test"}
    sts.refuses("AuthenticationFail.OIDCToken.Invalid", "AssumeRoleWithOIDC", **role, OIDCToken="stale-token")
    keys = sts("AssumeRoleWithOIDC", **role, OIDCToken="projected-token", DurationSeconds=900)["Credentials"]
    temporary = {"access_key_id": keys["AccessKeyId"], "access_key_secret": keys["AccessKeySecret"]}
    account = sts("GetCallerIdentity")["AccountId"]
    # The SDK calls the older HMAC-SHA1 scheme "v2".
    for scheme in [{}, {"signature_algorithm": "v2"}]:
        assumed = Sdk("alibabacloud_sts20150401", **scheme, **temporary, security_token=keys["SecurityToken"])
        expect(assumed("GetCallerIdentity"), AccountId=account)
        Sdk("alibabacloud_sts20150401", **scheme, **temporary).refuses("MissingSecurityToken", "GetCallerIdentity")
        mistyped = Sdk("alibabacloud_sts20150401", **scheme, access_key_secret="mistyped")
        mistyped.refuses("SignatureDoesNotMatch", "GetCallerIdentity")


public_instance()
private_instance()
credentials()

# The SDK's instance-role provider cannot be pointed at another host, so Rust tests cover those paths.
actions = [action for action in harness.actions("alibaba-slb") if action["api"] != "metadata"]
harness.expect_all_succeeded("alibaba-slb", [action["name"] for action in actions])
for action in actions:
    excused = GO_ONLY_UDP_PARAMS if "UDPListener" in action["name"] else set()
    excused = GO_ONLY_STS_PARAMS if action["api"] == "2015-04-01" else excused
    unknown = SDK_BY_VERSION[action["api"]].unknown_params(action)
    assert unknown == excused, f"{action['name']}: the SDK has no parameter {unknown}"
print(f"{len(actions)} actions agree with the SDKs")
