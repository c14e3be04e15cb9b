"""Drives every BLB, EIP, tag and VPC action of the emulator with Baidu AI Cloud's own SDKs."""

import json
import urllib.request
import uuid

import harness
from baidu import REQUEST_MODELS, Sdk, refused, unknown_params
from baidubce.services.blb.app_blb_client import AppBlbClient
from baidubce.services.blb.blb_client import BlbClient
from baidubce.services.eip.eip_client import EipClient
from baidubce.services.eip.model import Billing
from baidubce.services.vpc.vpc_client import VpcClient
from harness import expect

# The vendor's Go SDK reads or sends these, and its Python SDK does not in every model.
GO_ONLY_REPLY_FIELDS = {"enableHealthCheck", "udpSessionTimeout"}
GO_ONLY_PARAMS = {
    "CreateAppIpGroupBackendPolicy": {"enableHealthCheck"},
    "UpdateAppIpGroupBackendPolicy": {"enableHealthCheck"},
}
# No Python SDK has a tag client, or reads the instance role.
WITHOUT_MODELS = {
    "CreateTags", "DeleteTags", "UserTagList", "CreateAssociationsByTag", "DeleteAssociationsByTag",
    "CreateAndAssign", "TagsResources", "QueryFullList", "GetStsCredential",
}
CONSOLE_ONLY = {"CreateBlb", "SetBlbStatus", "SetEipStatus"}

blb = Sdk(AppBlbClient, "blb", GO_ONLY_REPLY_FIELDS)
classic_blb = Sdk(BlbClient, "blb")
eip = Sdk(EipClient, "eip")
vpc = Sdk(VpcClient, "vpc")

NETWORK = {"vpcId": "vpc-1", "subnetId": "sbn-1"}
AWKWARD_TEXT = "a b*c~d+e/f=g&h%i:j,k'(l)!负载均衡"
OWNER = {"tagKey": "owner", "tagValue": "cce-1/Service/负载"}
MATCH_ALL = {"priority": 1, "ruleList": [{"key": "*", "value": "*"}]}
CHECK = {"healthCheckTimeoutInSecond": 9, "healthCheckIntervalInSecond": 7, "healthCheckDownRetry": 4}
HTTP = {"keepSession": True, "keepSessionTimeout": 60, "xForwardedFor": True, "serverTimeout": 90}
LISTENERS = {
    "tcp": (53, {"tcpSessionTimeout": 100}),
    "udp": (53, {"udpSessionTimeout": 10}),
    "https": (443, HTTP | {"certIds": ["cert-1"]}),
    "http": (80, HTTP | {"redirectPort": 443}),
    "ssl": (993, {"certIds": ["cert-1"]}),
}


def only(items):
    assert len(items) == 1, items
    return items[0]


def token():
    return {"clientToken": str(uuid.uuid4())}


def instance():
    order = NETWORK | token() | {"name": "CCE/SVC/web-1", "desc": AWKWARD_TEXT, "tags": [OWNER], "allowDelete": False}
    created = blb("create_app_blb", **order)
    lb = {"blbId": created["blbId"]}
    assert blb("create_app_blb", **order) == created
    refused(403, "IdempotentParameterMismatch", blb, "create_app_blb", **order | {"name": "other"})
    refused(400, "InvalidParameter", blb, "create_app_blb", **NETWORK, name="1st")
    refused(400, "InvalidParameter", blb, "create_app_blb", **NETWORK, desc="负" * 151)
    refused(400, "InvalidParameter", blb, "release_app_blb", **lb)

    assert blb("update_app_blb", **lb, allowDelete=True, allocateIpv6=True) is None
    blb.request("POST", f"/v1/blb/{lb['blbId']}", {"action": "RESIZE"}, {"performanceLevel": "small2"})
    blb.compared_with("resize_blb")
    detail = blb("describe_app_blb", **lb)
    expect(detail, desc=AWKWARD_TEXT, tags=[OWNER], status="available", paymentTiming="Postpaid", allowDelete=True)
    expect(detail, address=created["address"], performanceLevel="small2", subnetId=None, publicIp=None)
    expect(only(blb("describe_app_blbs", name="SVC/web")["blbList"]), **lb, **NETWORK)
    assert blb("describe_app_blbs", name="SVC/web", exactlyMatch=True)["blbList"] == []
    assert blb("describe_app_blbs", name=AWKWARD_TEXT)["blbList"] == []
    return lb


def telling_kinds_apart(lb):
    classic = {"blbId": only(classic_blb("describe_blbs")["blbList"])["blbId"]}
    assert blb("describe_app_blbs", **classic)["blbList"] == classic_blb("describe_blbs", **lb)["blbList"] == []
    refused(404, "InstanceNotFound", blb, "describe_app_blb", **classic)
    ipv6 = {"blbId": blb("create_app_blb", **NETWORK, type="ipv6Application")["blbId"]}
    assert blb("describe_app_blbs", **ipv6)["blbList"] == []
    expect(only(blb.request("GET", "/v1/appblb", {"type": "ipv6Application"})["blbList"]), **ipv6, tags=None)
    blb("release_app_blb", **ipv6)


def listeners(lb):
    for kind, (port, fields) in LISTENERS.items():
        listener = lb | fields | {"listenerPort": port, "scheduler": "RoundRobin"}
        blb(f"create_app_blb_{kind}_listener", **listener)
        refused(400, "ListenerAlreadyExist", blb, f"create_app_blb_{kind}_listener", **listener)
        change = {"scheduler": "LeastConnection", "description": AWKWARD_TEXT}
        blb(f"update_app_blb_{kind}_listener", **listener | change)
        expect(only(blb(f"describe_app_blb_{kind}_listener", **lb)["listenerList"]), **fields, **change)
    new = lb | {"listenerPort": 8443, "scheduler": "RoundRobin"}
    refused(404, "CertificateNotFound", blb, "create_app_blb_https_listener", **new, certIds=["cert-9"])
    refused(404, "RedirectPortNotFound", blb, "create_app_blb_http_listener", **new, redirectPort=444)
    refused(400, "InvalidParameter", blb, "create_app_blb_tcp_listener", **new, tcpSessionTimeout=9)
    refused(404, "ListenerNotFound", blb, "update_app_blb_tcp_listener", **new)

    first = blb("describe_app_blb_listener", **lb, maxKeys=3)
    last = blb("describe_app_blb_listener", **lb, maxKeys=3, marker=first["nextMarker"])
    expect(last, isTruncated=False, nextMarker=None)
    found = [listener["listenerType"].lower() for listener in first["listenerList"] + last["listenerList"]]
    assert first["isTruncated"] and found == list(LISTENERS)
    expect(blb("describe_app_blb", **lb)["listener"][0], port="53", type="TCP", description=AWKWARD_TEXT)


def server_group(lb):
    created = blb("create_app_blb_server_group", **lb, backendServerList=[{"instanceId": "i-1", "weight": 100}])
    group = lb | {"sgId": created["id"]}
    blb("update_app_blb_server_group", **group, name="web", desc=AWKWARD_TEXT)
    policy = MATCH_ALL | {"appServerGroupId": created["id"], "backendPort": 30053}
    attach = lb | {"listenerPort": 53, "type": "TCP", "appPolicyVos": [policy]}
    refused(400, "InvalidParameter", blb, "create_app_blb_policy", **attach)

    refused(400, "MissingParameter", blb, "create_app_blb_server_group_port", **group, port=30053, type="UDP")
    kinds = [{"type": "TCP"}, {"type": "UDP", "udpHealthCheckString": "ping"}, {"type": "HTTP"}]
    ports = [blb("create_app_blb_server_group_port", **group, port=30053, **kind)["id"] for kind in kinds]
    blb("update_app_blb_server_group_port", **group, portId=ports[0], **CHECK)
    listed = only(blb("describe_app_blb_server_group", **lb, name="web", exactlyMatch=True)["appServerGroupList"])
    expect(listed, desc=AWKWARD_TEXT, status="available", preserveClientIpEnabled=True)
    expect(listed["portList"][0], **CHECK, healthCheck="TCP", healthCheckUpRetry=3, enableHealthCheck=True)
    expect(listed["portList"][2], healthCheckPort=30053, healthCheckNormalStatus="http_2xx|http_3xx")

    second = {"instanceId": "i-2", "weight": 1, "desc": "second"}
    blb("add_app_blb_server_group_rs", **group, backendServerList=[second])
    refused(400, "BackendServerAlreadyExist", blb, "add_app_blb_server_group_rs", **group, backendServerList=[second])
    blb("update_app_blb_server_group_rs", **group, backendServerList=[second | {"weight": 0}])
    blb("delete_app_blb_server_group_rs", **group, backendServerIdList=["i-1"])
    refused(404, "BackendServerNotFound", blb, "delete_app_blb_server_group_rs", **group, backendServerIdList=["i-1"])
    expect(only(blb("describe_app_blb_server_group_rs", **group)["backendServerList"]), weight=0, portList=[])
    expect(only(blb("describe_app_blbs", bccId="i-2")["blbList"]), **lb)

    blb("create_app_blb_policy", **attach)
    refused(400, "InvalidParameter", blb, "create_app_blb_policy", **attach | {"appPolicyVos": [policy | {"priority": 2}]})
    refused(400, "MissingParameter", blb, "describe_app_blb_policy", **lb, port=53)
    listener = lb | {"port": 53, "type": "TCP"}
    policy_id = only(blb("describe_app_blb_policy", **listener)["policyList"])["id"]
    blb("update_app_blb_policy", **listener, policyList=[{"policyId": policy_id, "priority": 5, "description": "ours"}])
    expect(only(blb("describe_app_blb_policy", **listener)["policyList"]), **policy | {"priority": 5}, desc="ours")
    server = only(blb("describe_app_blb_server_group_rs", **group)["backendServerList"])
    expect(only(server["portList"]), listenerPort=53, backendPort="30053", status="Alive", policyId=policy_id)

    refused(400, "InvalidParameter", blb, "delete_app_blb_server_group_port", **group, portIdList=ports)
    blb("delete_app_blb_policy", **listener, policyIdList=[policy_id])
    blb("delete_app_blb_server_group_port", **group, portIdList=ports)
    blb("delete_app_blb_server_group", **group)
    refused(404, "NoSuchObject", blb, "delete_app_blb_server_group", **group)


def ip_group(lb):
    pod = {"ip": "10.1.0.1", "port": 5353, "weight": 100}
    path, no_client_ip = f"/v1/appblb/{lb['blbId']}/ipgroup", {"preserveClientIpEnabled": False}
    refused(400, "InvalidParameter", blb.request, "POST", path, body=no_client_ip)
    blb("delete_app_blb_ip_group", **lb, ipGroupId=blb("create_app_blb_ip_group", **lb, memberList=[pod])["id"])
    group_id = blb.request("POST", path, body=no_client_ip | {"groupTargetType": "sameVpc", "memberList": [pod]})["id"]
    group = lb | {"ipGroupId": group_id}
    blb("update_app_blb_ip_group", **group, name="pods")
    refused(400, "InvalidParameter", blb, "create_app_blb_ip_group_protocol", **group, type="TCP", healthCheck="HTTP")
    assert blb("create_app_blb_ip_group_protocol", **group, type="UDP", healthCheck="ICMP") is None

    def protocol():
        return only(only(blb("describe_app_blb_ip_group", **lb, name="pod")["appIpGroupList"])["backendPolicyList"])

    blb("update_app_blb_ip_group_protocol", **group, id=protocol()["id"], **CHECK)
    expect(protocol(), **CHECK, type="UDP", healthCheck="ICMP")
    blb("create_app_blb_policy", **lb, listenerPort=53, type="UDP", appPolicyVos=[MATCH_ALL | {"appIpGroupId": group_id}])
    expect(only(blb("describe_app_blb_policy", **lb, port=53, type="UDP")["policyList"]), groupType="IP", appIpGroupName="pods")

    for members in [[pod], [pod | {"ip": "192.0.2.1"}], [pod | {"port": port} for port in range(1, 52)]]:
        refused(400, "InvalidParameter", blb, "create_app_blb_ip_group_member", **group, memberList=members)
    assert blb("create_app_blb_ip_group_member", **group, memberList=[pod | {"ip": "10.1.0.2", "desc": "gone"}]) is None
    live, gone = blb("describe_app_blb_ip_group_member", **group)["memberList"]
    expect(live, **pod, portList=[{"healthCheckPortType": "ICMP", "status": "Alive"}])
    expect(only(gone["portList"]), status="Dead")
    blb("update_app_blb_ip_group_member", **group, memberList=[{"memberId": live["memberId"], "port": 53}])
    blb("delete_app_blb_ip_group_member", **group, memberIdList=[gone["memberId"]])
    expect(only(blb("describe_app_blb_ip_group_member", **group)["memberList"]), port=53, weight=100)

    refused(400, "InvalidParameter", blb, "delete_app_blb_ip_group", **group)
    blb("delete_app_blb_listener", **lb, portList=[], portTypeList=[{"port": 53, "type": "UDP"}])
    expect(only(blb("describe_app_blb_listener", **lb, listenerPort=53)["listenerList"]), listenerType="TCP")
    # This SDK's method sends DELETE. The Go SDK, the generated client and the API's schema all have PUT.
    protocols = {"ipGroupId": group_id, "backendPolicyIdList": [protocol()["id"]]}
    blb.request("PUT", f"{path}/backendpolicy", {"delete": ""}, protocols)
    blb.compared_with("delete_app_blb_ip_group_protocol")
    blb("delete_app_blb_ip_group", **group)


def elastic_address(lb):
    order = {"bandwidthInMbps": 200, "billing": Billing("Postpaid", "ByTraffic")}
    no_token = {"bandwidthInMbps": 1, "billing": {"paymentTiming": "Postpaid", "billingMethod": "ByTraffic"}}
    refused(400, "MissingParameter", eip.request, "POST", "/v1/eip", body=no_token)
    refused(400, "InvalidParameter", eip, "apply_for_eip", **order | {"bandwidthInMbps": 201})
    address = eip("apply_for_eip", **order, name="web", tags=[OWNER])
    expect(only(eip("query_eip_list", **address)["eipList"]), status="available", instanceId="", tags=[OWNER])
    holder = {"instanceType": "BLB", "instanceId": lb["blbId"]}
    eip("bind_eip", **address, **holder)
    refused(400, "InvalidParameter", eip, "eip_bandwidth_scaling_capacity", **address, newBandwidthInMbps=1001)
    eip("eip_bandwidth_scaling_capacity", **address, newBandwidthInMbps=1000)
    expect(only(eip("query_eip_list", **holder)["eipList"]), **address, status="binded", bandwidthInMbps=1000)
    expect(blb("describe_app_blb", **lb), publicIp=address["eip"])

    refused(400, "InvalidParameter", eip, "release_eip", **address)
    unbinding = address | token()
    eip("unbind_eip", **unbinding)
    refused(403, "IdempotentParameterMismatch", eip, "release_eip", **unbinding)
    eip("release_eip", **address)
    refused(404, "InstanceNotFound", eip, "release_eip", **address)


def tags(lb):
    def shown():
        return blb("describe_app_blb", **lb)["tags"]

    claim = {"tagKey": "claim", "tagValue": "cce-1"}
    resource = {"resourceId": lb["blbId"], "serviceType": "BLB", "region": "bj"}
    association = claim | {"serviceType": "BLB", "resources": [resource]}
    refused(404, "NoSuchObject", blb.request, "POST", "/v1/resource", body=association)
    too_long = {"tags": [claim | {"tagValue": "v" * 66}]}
    refused(400, "TagExceptions.TagValueInvalid", blb.request, "PUT", "/v1/tag", {"create": ""}, too_long)
    blb.request("PUT", "/v1/tag", {"create": ""}, {"tags": [claim, OWNER]})
    assert blb.request("GET", "/v1/tag") == {"tags": [claim, OWNER]}
    elsewhere = association | {"resources": [resource | {"region": "gz"}]}
    refused(404, "NoSuchObject", blb.request, "POST", "/v1/resource", body=elsewhere)
    blb.request("POST", "/v1/resource", body=association)
    assert shown() == [claim, OWNER]

    found = only(blb.request("GET", "/v1/tag/tagResources", OWNER | {"region": "bj"})["tagResources"])
    assert found["resources"] == [{"resourceId": lb["blbId"], "resourceType": "BLB", "region": "bj"}]
    query = {"tagKey": "claim", "resourceIds": [lb["blbId"]]}
    found = blb.request("POST", "/v1/tag/queryFullList", {"strongAssociation": "false"}, query)
    expect(only(found["tagAssociationFulls"]), **claim, **resource)

    blb.request("PUT", "/v1/resource", body=association)
    assert shown() == [OWNER]
    replacement = resource | {"associationType": "floating", "tags": [claim]}
    blb.request("POST", "/v1/tag", {"createAndAssign": ""}, {"resources": [replacement]})
    assert shown() == [claim]
    blb.request("PUT", "/v1/tag", {"delete": ""}, {"tags": [claim]})
    assert shown() is None


def accounts():
    expect(only(vpc("query_specified_vpc", vpcId="vpc-1")["vpc"]["subnets"]), **NETWORK)
    stranger = Sdk(VpcClient, "vpc", key=("FAKE-OTHER", "FAKE-other-secret"))
    refused(404, "NoSuchObject", stranger, "query_specified_vpc", vpcId="vpc-1")
    assert stranger.request("GET", "/v1/appblb")["blbList"] == []
    refused(403, "InvalidAccessKeyId", Sdk(AppBlbClient, "blb", key=("FAKE-UNKNOWN", "FAKE")), "describe_app_blbs")
    refused(400, "SignatureDoesNotMatch", Sdk(AppBlbClient, "blb", key=(harness.ACCESS_KEY_ID, "FAKE")), "describe_app_blbs")

    with urllib.request.urlopen(f"{harness.URL}/latest/meta-data/sts-credential") as reply:
        keys = json.load(reply)
    role = Sdk(VpcClient, "vpc", key=(keys["accessKeyId"], keys["secretAccessKey"]))
    refused(403, "AccessDenied", role.request, "GET", "/v1/vpc/vpc-1")
    session = {b"x-bce-security-token": keys["sessionToken"].encode()}
    expect(role.request("GET", "/v1/vpc/vpc-1", headers=session)["vpc"], vpcId="vpc-1")


balancer = instance()
for step in [telling_kinds_apart, listeners, server_group, ip_group, elastic_address, tags]:
    step(balancer)
accounts()
blb("release_app_blb", **balancer)

actions = [action for action in harness.actions("baidu-blb") if action["name"] not in CONSOLE_ONLY]
harness.expect_all_succeeded("baidu-blb", [action["name"] for action in actions])
assert {action["name"] for action in actions} - set(REQUEST_MODELS) == WITHOUT_MODELS
unknown = {action["name"]: unknown_params(action) for action in actions if action["name"] in REQUEST_MODELS}
assert {name: params for name, params in unknown.items() if params} == GO_ONLY_PARAMS, unknown
print(f"{len(actions)} actions, {len(unknown)} of them compared with the SDK's models")
