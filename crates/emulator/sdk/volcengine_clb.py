"""Drives every CLB, VPC, STS and metadata action of the emulator with Volcengine's own SDK."""

import harness
from harness import expect
from volcengine_sdk import Sdk
from volcenginesdkcore.auth.providers import ecs_role_provider
from volcenginesdkcore.auth.providers.sts_oidc_provider import StsOidcCredentialProvider

# The SDK has no setting for the metadata address.
assert ecs_role_provider._IMDS_ENDPOINT
ecs_role_provider._IMDS_ENDPOINT = harness.URL

CLOUD = "volcengine-clb"
SDKS = {service: Sdk(service) for service in ("clb", "vpc", "sts")}
clb, vpc, sts = SDKS.values()

PLACE = {"RegionId": "cn-beijing", "SubnetId": "subnet-1"}
TAGS = [{"Key": "fairlead.dev/备注", "Value": "a b+c=d:e/f@g"}]
BY_TAG = [{"Key": TAGS[0]["Key"], "Values": ["other", TAGS[0]["Value"]]}]

CHECK = {"Enabled": "on", "Interval": 7, "Timeout": 5, "HealthyThreshold": 4, "UnhealthyThreshold": 6, "Port": 99}
HTTP_CHECK = CHECK | {"Method": "HEAD", "Domain": "a.example", "URI": "/up?a=1&b#c", "HttpCode": "http_2xx,http_3xx"}
READ_AS = {"UnhealthyThreshold": "UnHealthyThreshold", "URI": "Uri"}
L4 = {
    "EstablishedTimeout": 100, "PersistenceType": "source_ip", "PersistenceTimeout": 10,
    "ProxyProtocolType": "standard", "ConnectionDrainEnabled": "on", "ConnectionDrainTimeout": 0,
}
L7 = {
    "KeepaliveTimeout": 0, "ClientHeaderTimeout": 31, "ClientBodyTimeout": 32, "SendTimeout": 33,
    "ProxyReadTimeout": 34, "ProxySendTimeout": 35, "ProxyConnectTimeout": 36,
}
TLS = {"CertificateId": "cert-1", "SecurityPolicyId": "tls_cipher_policy_1_2", "CAEnabled": "on", "CACertificateId": "cert-2"}
LISTENERS = {
    "TCP": (53, L4, CHECK), "UDP": (53, L4, CHECK | {"UdpRequest": "ping", "UdpExpect": "pong"}),
    "HTTP": (80, L7, HTTP_CHECK), "HTTPS": (443, L7 | TLS, HTTP_CHECK),
}


def node(port, **fields):
    return {"Type": "ecs", "InstanceId": "i-1", "Ip": "127.0.0.1", "Port": port} | fields


def public_instance():
    eip = {"ISP": "BGP", "EipBillingType": 3, "Bandwidth": 200}
    order = PLACE | {"Type": "public", "LoadBalancerName": "公网-1", "EipBillingConfig": eip, "Tags": TAGS, "ClientToken": "once"}
    lb = {"LoadBalancerId": clb("CreateLoadBalancer", **order)["LoadBalancerId"]}
    expect(clb("CreateLoadBalancer", **order), **lb)
    clb.refuses(400, "IdempotentParameterMismatch", "CreateLoadBalancer", **order, Description="other")
    too_wide = {"Type": "public", "EipBillingConfig": eip | {"Bandwidth": 201}}
    clb.refuses(400, "InvalidEipBillingConfig.Bandwidth.Malformed", "CreateLoadBalancer", **PLACE, **too_wide)

    detail = clb("DescribeLoadBalancerAttributes", **lb)
    expect(detail, Status="Active", VpcId="vpc-1", LoadBalancerSpec="small_1", LoadBalancerBillingType=2, Tags=TAGS)
    expect(detail["Eip"], **eip, EipAddress=detail["EipAddress"], BandwidthPackageId="")
    [listed] = clb("DescribeLoadBalancers", TagFilters=BY_TAG, EipAddress=detail["EipAddress"])["LoadBalancers"]
    expect(listed, **lb, LoadBalancerName="公网-1")
    expect(Sdk("clb", region="cn-shanghai")("DescribeLoadBalancers"), TotalCount=0)
    clb.refuses(400, "InvalidLoadBalancerIds.Malformed", "DescribeLoadBalancers", LoadBalancerIds=["clb-0"] * 21)

    clb("ModifyLoadBalancerAttributes", **lb, LoadBalancerSpec="medium_1", Description="a b，c=d")
    clb.refuses(400, "UnSupportedOperation.SpecUnchanged", "ModifyLoadBalancerAttributes", **lb, LoadBalancerSpec="medium_1")
    clb.refuses(400, "InvalidLoadBalancerName.Malformed", "ModifyLoadBalancerAttributes", **lb, LoadBalancerName="a/b")
    clb("ConvertLoadBalancerBillingType", **lb, LoadBalancerBillingType=3)
    expect(clb("DescribeLoadBalancerAttributes", **lb), LoadBalancerSpec="", Description="a b，c=d")
    clb.refuses(400, "MissingParameter", "ConvertLoadBalancerBillingType", **lb, LoadBalancerBillingType=2)
    clb("ConvertLoadBalancerBillingType", **lb, LoadBalancerBillingType=2, LoadBalancerSpec="small_2")
    return lb, detail["EipID"]


def private_instances():
    for order, wanted in [
        ({"EniAddressNum": 3}, {"EniAddressNum": 3, "EipAddress": ""}),
        ({"EniAddress": "10.9.9.9", "MasterZoneId": "cn-beijing-b"}, {"EniAddress": "10.9.9.9", "SlaveZoneId": "cn-beijing-a"}),
        ({"AddressIpVersion": "DualStack"}, {"AddressIpVersion": "DualStack"}),
    ]:
        id = clb("CreateLoadBalancer", **PLACE, Type="private", **order)["LoadBalancerId"]
        expect(clb("DescribeLoadBalancerAttributes", LoadBalancerId=id), LoadBalancerName=id, **wanted)
        clb("DeleteLoadBalancer", LoadBalancerId=id, ForceDelete=False)
    clb.refuses(400, "InvalidParameter.EniAddressNumConflictsType", "CreateLoadBalancer", **PLACE, Type="public", EniAddressNum=2)
    clb.refuses(404, "InvalidSubnet.NotFound", "CreateLoadBalancer", RegionId="cn-beijing", SubnetId="subnet-0", Type="private")


def network(eip):
    move = {"BandwidthPackageId": "bwp-1", "AllocationId": eip}
    vpc("AddBandwidthPackageIp", **move)
    vpc.refuses(409, "InvalidEip.Conflict", "AddBandwidthPackageIp", **move)
    expect(vpc("DescribeEipAddressAttributes", AllocationId=eip), **move, Status="Attached", BillingType=3)
    vpc("RemoveBandwidthPackageIp", **move)
    vpc.refuses(400, "InvalidEip.Malformed", "RemoveBandwidthPackageIp", **move)
    expect(vpc("DescribeVpcAttributes", VpcId="vpc-1"), VpcId="vpc-1", SubnetIds=["subnet-1"])
    expect(vpc("DescribeSubnetAttributes", SubnetId="subnet-1"), VpcId="vpc-1", AvailableIpAddressCount=2**24 - 3)

    [shared] = vpc("DescribeNetworkInterfaces", VpcId="vpc-1", PrivateIpAddresses=["10.1.0.2"])["NetworkInterfaceSets"]
    expect(shared, NetworkInterfaceId="eni-shared", Type="secondary")
    assert {"PrivateIpAddress": "10.1.0.2", "Primary": False} in shared["PrivateIpSets"]["PrivateIpSet"]
    [primary] = vpc("DescribeNetworkInterfaces", PrimaryIpAddresses=["127.0.0.1"])["NetworkInterfaceSets"]
    expect(primary, DeviceId="i-1", Type="primary")
    vpc.refuses(400, "MissingParameter", "DescribeNetworkInterfaces", PrivateIpAddresses=["10.1.0.2"])
    first = vpc("DescribeNetworkInterfaces", MaxResults=3)
    last = vpc("DescribeNetworkInterfaces", MaxResults=3, NextToken=first["NextToken"])
    assert (len(first["NetworkInterfaceSets"]), len(last["NetworkInterfaceSets"]), last["NextToken"]) == (3, 1, "")


def server_group(lb):
    created = clb("CreateServerGroup", **lb, ServerGroupName="web", Type="instance", Servers=[node(1)], Tags=TAGS)
    group = {"ServerGroupId": created["ServerGroupId"]}
    ids = clb("AddServerGroupBackendServers", **group, Servers=[node(port, Weight=10) for port in range(2, 22)])["ServerIds"]
    pod = {"Type": "eni", "InstanceId": "eni-shared", "Ip": "10.1.0.1", "Port": 80, "Weight": 100, "Description": "pod"}
    [pod_id] = clb("AddServerGroupBackendServers", **group, Servers=[pod])["ServerIds"]
    for status, code, servers in [
        (400, "LimitExceeded.ServerNumber", [node(port) for port in range(100, 121)]),
        (409, "InvalidServer.Conflict", [node(1)]),
        (400, "InvalidServerId.ServerIPMismatch", [pod | {"Ip": "10.1.0.9"}]),
        (404, "InvalidServer.NotFound", [pod | {"InstanceId": "eni-0"}]),
        (400, "InvalidServer.Type", [pod | {"Type": "ip"}]),
        (400, "InvalidServers.Weight.Malformed", [node(99, Weight=101)]),
    ]:
        clb.refuses(status, code, "AddServerGroupBackendServers", **group, Servers=servers)
    clb("RemoveServerGroupBackendServers", **group, ServerIds=ids)
    clb.refuses(400, "InvalidServerGroup.ServerMismatch", "RemoveServerGroupBackendServers", **group, ServerIds=ids[:1])
    clb("ModifyServerGroupAttributes", **group, Description="edited", Servers=[{"ServerId": pod_id, "Weight": 0, "Port": 81}])
    first, second = clb("DescribeServerGroupAttributes", **group)["Servers"]
    expect(first, **node(1, Weight=0))
    expect(second, **pod | {"ServerId": pod_id, "Weight": 0, "Port": 81})
    [listed] = clb("DescribeServerGroups", **lb, TagFilters=BY_TAG)["ServerGroups"]
    expect(listed, **group, ServerGroupName="web", Description="edited")
    return group


def listeners(lb, group):
    made = {}
    for protocol, (port, settings, check) in LISTENERS.items():
        settings = settings | group | {"Protocol": protocol, "Port": port, "Scheduler": "sh", "Bandwidth": 5, "Tags": TAGS}
        made[protocol] = {"ListenerId": clb("CreateListener", **lb, **settings, HealthCheck=check)["ListenerId"]}
        listener = clb("DescribeListenerAttributes", **made[protocol])
        expect(listener, **lb, **settings, Status="Active", ListenerName=f"{protocol}-{port}", AclIds=None)
        expect(listener["HealthCheck"], **{READ_AS.get(name, name): value for name, value in check.items()})
    expect(clb("DescribeListeners", **lb, PageSize=3, PageNumber=2), TotalCount=4)
    clb.refuses(409, "InvalidPort.Conflict", "CreateListener", **lb, **group, Protocol="TCP", Port=80)
    for status, code, protocol, change in [
        (400, "InvalidEstablishedTimeout.ProtocolMismatch", "HTTP", {"EstablishedTimeout": 100}),
        (400, "InvalidEstablishedTimeout.Malformed", "UDP", {"EstablishedTimeout": 301}),
        (400, "InvalidHealthCheck.Timeout.Malformed", "TCP", {"HealthCheck": {"Interval": 1}}),
        (400, "InvalidLoadBalancerSpec.ListenerBandwidthMismatch", "TCP", {"Bandwidth": 100_000}),
        (400, "InvalidCertificateSource.CertCenterCertificateIdMismatch", "HTTPS", {"CertCenterCertificateId": "cert-2"}),
        (404, "InvalidCertificate.NotFound", "HTTPS", {"CertificateId": "cert-0"}),
    ]:
        clb.refuses(status, code, "ModifyListenerAttributes", **made[protocol], **change)
    change = {"CertificateSource": "cert_center", "CertCenterCertificateId": "cert-2", "CAEnabled": "off", "Enabled": "off"}
    clb("ModifyListenerAttributes", **made["HTTPS"], **change)
    [listener] = clb("DescribeListeners", Protocol="HTTPS")["Listeners"]
    expect(listener, **change, **L7, Status="Disabled", CertificateId="", CACertificateId="", ConnectionDrainEnabled="off")

    health = clb("DescribeListenerHealth", **made["TCP"], OnlyUnHealthy=False)
    expect(health, Status="Active", UnHealthyCount=0, TotalCount=2)
    expect(health["Results"][0], **group, **node(1), Status="Up")
    return made


def rules(listener, group):
    rule = group | {"Domain": "shop.example.com", "Url": "/shop"}
    ids = clb("CreateRules", **listener, Rules=[rule])["RuleIds"]
    [read] = clb("DescribeRules", **listener)["Rules"]
    expect(read, **rule, RuleId=ids[0])
    clb.refuses(400, "InvalidListenerRule.InUse", "DeleteListener", **listener)
    clb("DeleteRules", **listener, RuleIds=ids)


def access_control(listener):
    acl = {"AclId": clb("CreateAcl", AclName="office", Tags=TAGS)["AclId"]}
    clb("AddAclEntries", **acl, AclEntries=[{"Entry": "10.0.0.0/8", "Description": "all"}, {"Entry": "192.0.2.1/32"}])
    clb("RemoveAclEntries", **acl, Entries=["192.0.2.1/32"])
    binding = {"AclStatus": "on", "AclType": "white", "AclIds": [acl["AclId"]]}
    clb("ModifyListenerAttributes", **listener, **binding)
    clb("ModifyListenerAttributes", **listener, Scheduler="wlc")
    expect(clb("DescribeListenerAttributes", **listener), **binding)
    clb.refuses(400, "MissingParameter", "ModifyListenerAttributes", **listener, AclStatus="on")
    clb("ModifyAclAttributes", **acl, AclName="branch")
    detail = clb("DescribeAclAttributes", **acl)
    expect(detail, AclName="branch", Status="Active", AclEntries=[{"Entry": "10.0.0.0/8", "Description": "all"}])
    expect(detail["Listeners"][0], **listener, AclType="white")
    expect(clb("DescribeAcls", TagFilters=BY_TAG)["Acls"][0], **acl, AclEntryCount=1, Listeners=[listener["ListenerId"]])
    clb.refuses(400, "InvalidAcl.InUse", "DeleteAcl", **acl)
    clb("ModifyListenerAttributes", **listener, AclStatus="off")
    clb("DeleteAcl", **acl)


def tagging(kind, read, resource):
    target = {"ResourceType": kind, "ResourceIds": list(resource.values())}
    clb("TagResources", **target, Tags=[{"Key": "team", "Value": "blue"}])
    clb("UntagResources", **target, TagKeys=[TAGS[0]["Key"]])
    expect(clb(read, **resource), Tags=[{"Key": "team", "Value": "blue"}])
    clb.refuses(403, "Forbidden", "TagResources", **target, Tags=[{"Key": "Volc:x", "Value": "y"}])


def credentials():
    expect(sts("GetCallerIdentity"), AccountId=1000000000000001)
    oidc = StsOidcCredentialProvider(
        role_trn="trn:iam::2:role/lb", oidc_token="projected-token", host=harness.HOST, scheme="http"
    )
    expect(Sdk("sts", credential_provider=oidc)("GetCallerIdentity"), AccountId=2)
    instance_role = ecs_role_provider.EcsRoleCredentialProvider()
    expect(Sdk("sts", credential_provider=instance_role)("GetCallerIdentity"), AccountId=3)
    for code, keys in [
        ("SignatureDoesNotMatch", {"sk": "FAKE-wrong-secret"}),
        ("InvalidAccessKey", {"ak": "FAKE-unknown"}),
        ("InvalidSecretToken", {"session_token": "FAKE-stray-token"}),
    ]:
        Sdk("clb", **keys).refuses(401, code, "DescribeLoadBalancers")


lb, eip = public_instance()
private_instances()
network(eip)
group = server_group(lb)
made = listeners(lb, group)
rules(made["HTTP"], group)
access_control(made["TCP"])
tagging("CLB", "DescribeLoadBalancerAttributes", lb)
tagging("servergroup", "DescribeServerGroupAttributes", group)
tagging("listener", "DescribeListenerAttributes", made["UDP"])
credentials()

clb.refuses(400, "InvalidServerGroupListener.InUse", "DeleteServerGroup", **group)
for listener in made.values():
    clb("DeleteListener", **listener)
clb("DeleteServerGroup", **group)
clb("DeleteLoadBalancer", **lb)
clb.refuses(404, "InvalidLoadBalancer.NotFound", "DescribeLoadBalancerAttributes", **lb)
vpc.refuses(404, "InvalidEip.NotFound", "DescribeEipAddressAttributes", AllocationId=eip)

actions = harness.actions(CLOUD)
harness.expect_all_succeeded(CLOUD, [action["name"] for action in actions])
# The credential providers make their calls with no model.
for action in actions:
    if action["api"] != "metadata" and action["name"] != "AssumeRoleWithOIDC":
        unknown = SDKS[action["api"]].unknown_params(action)
        assert not unknown, f"{action['name']}: the SDK has no parameter {unknown}"
print(f"{len(actions)} actions")
