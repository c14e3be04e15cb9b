//! What each of Volcengine's switches changes.

use std::time::Duration;

use bytes::Bytes;
use fairlead_emulator::{PodEni, Role, Switch};
use http::Request;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::slb_client::text;
use crate::volcengine_client::{Clb, PRIVATE, node, signed};

/// What `scenario` sees with the switch off, and with it on. It gets an instance and its group.
async fn off_and_on<T>(switch: Switch, scenario: impl AsyncFn(&Clb, &str, &str) -> T) -> [T; 2] {
    let (off, on) = (Clb::new(), Clb::new());
    on.turn_on(switch);
    let run = async |clb: &Clb| {
        let (lb, group) = clb.instance_with_group(&node(1, 1, 80));
        scenario(clb, &lb, &group).await
    };
    [run(&off).await, run(&on).await]
}

async fn detail(clb: &Clb, lb: &str, field: &str) -> Value {
    clb.read("DescribeLoadBalancerAttributes", lb).await[field].take()
}

async fn members(clb: &Clb, group: &str) -> Vec<Value> {
    clb.read("DescribeServerGroupAttributes", group).await["Servers"].as_array().unwrap().clone()
}

#[tokio::test(start_paused = true)]
async fn busy_states() {
    let seen = off_and_on(Switch::ClbBusyReadsActive, async |clb, lb, _| {
        clb.read("CreateServerGroup", lb).await;
        assert_eq!(clb.code("CreateServerGroup", lb).await, "InvalidLoadBalancer.InvalidStatus");
        detail(clb, lb, "Status").await
    });
    assert_eq!(seen.await, ["Configuring", "Active"]);

    let seen = off_and_on(Switch::ClbListenerBusyCode, async |clb, lb, group| {
        let reply = clb.read("CreateListener", &format!("{lb}&{group}&Protocol=TCP&Port=80")).await;
        clb.code("DeleteListener", &format!("ListenerId={}", text(&reply["ListenerId"]))).await
    });
    assert_eq!(seen.await, ["InvalidLoadBalancer.InvalidStatus", "InvalidListener.InvalidStatus"]);

    let seen = off_and_on(Switch::ClbBillingShowsLate, async |clb, lb, _| {
        clb.write("ConvertLoadBalancerBillingType", &format!("{lb}&LoadBalancerBillingType=3"))
            .await
            .unwrap();
        let soon = detail(clb, lb, "LoadBalancerBillingType").await;
        tokio::time::sleep(Duration::from_secs(10)).await;
        assert_eq!(detail(clb, lb, "LoadBalancerBillingType").await, 3);
        soon
    });
    assert_eq!(seen.await, [3, 2]);
}

#[tokio::test(start_paused = true)]
async fn reads() {
    for (switch, blank) in [(Switch::ClbEmptyListsNull, Some(Value::Null)), (Switch::ClbSparseReplies, None)]
    {
        let seen = off_and_on(switch, async |clb, lb, _| {
            clb.read("DescribeListeners", lb).await.get("Listeners").cloned()
        });
        assert_eq!(seen.await, [Some(json!([])), blank]);
    }

    let seen = off_and_on(Switch::ClbNameFiltersMatchParts, async |clb, _, _| {
        clb.read("DescribeServerGroups", "ServerGroupName=web-8").await["TotalCount"].take()
    });
    assert_eq!(seen.await, [0, 1]);

    let seen = off_and_on(Switch::ClbOtherSpellings, async |clb, lb, _| detail(clb, lb, "Type").await);
    assert_eq!(seen.await, ["private", "Private"]);

    let seen = off_and_on(Switch::ClbEmptyValueClears, async |clb, lb, _| {
        for description in ["old", ""] {
            clb.write("ModifyLoadBalancerAttributes", &format!("{lb}&Description={description}"))
                .await
                .unwrap();
        }
        detail(clb, lb, "Description").await
    });
    assert_eq!(seen.await, ["old", ""]);

    let seen = off_and_on(Switch::ClbPrivateIpsMatchPrimary, async |clb, _, _| {
        let eni = PodEni::new("eni-own", "10.1.0.1".parse().unwrap(), "vpc-1");
        clb.emulator.add_pod_eni(PodEni { primary: true, ..eni });
        let params = "VpcId=vpc-1&PrivateIpAddresses.1=10.1.0.1";
        let reply = clb.send(signed("vpc", "DescribeNetworkInterfaces", params, Timestamp::now())).await;
        reply.unwrap()["NetworkInterfaceSets"].as_array().unwrap().len()
    });
    assert_eq!(seen.await, [0, 1]);
}

#[tokio::test(start_paused = true)]
async fn refusals() {
    let listener = "Protocol=TCP&Port=80&ConnectionDrainEnabled=off&ConnectionDrainTimeout=0";
    for (switch, action, params, codes) in [
        (
            Switch::ClbUniqueNames,
            "CreateServerGroup",
            "ServerGroupName=web-80",
            ["Ok", "InvalidServerGroupName.Conflict"],
        ),
        (Switch::ClbIpGroupsAllowed, "CreateServerGroup", "Type=ip", ["Forbidden", "Ok"]),
        (Switch::ClbDeleteNeedsEmptyInstance, "DeleteLoadBalancer", "", ["Ok", "InvalidServerGroup.InUse"]),
    ] {
        let seen = off_and_on(switch, async |clb, lb, _| clb.code(action, &format!("{lb}&{params}")).await);
        assert_eq!(seen.await, codes, "{switch:?}");
    }

    let seen = off_and_on(Switch::ClbDrainOffRefusesTimeout, async |clb, lb, group| {
        clb.code("CreateListener", &format!("{lb}&{group}&{listener}")).await
    });
    assert_eq!(seen.await, ["Ok", "InvalidConnectionDrainTimeout.Malformed"]);

    let seen = off_and_on(Switch::ClbVkeInstancesManaged, async |clb, _, _| {
        let lb =
            clb.make("LoadBalancer", &format!("{PRIVATE}&Tags.1.Key=volc:vke:cluster-id&Tags.1.Value=c"));
        clb.code("CreateServerGroup", &lb).await
    });
    assert_eq!(seen.await, ["Ok", "InvalidResourceType.ServcieManaged"]);
}

#[tokio::test(start_paused = true)]
async fn client_tokens() {
    let create = async |clb: &Clb| {
        text(
            &clb.write("CreateLoadBalancer", &format!("{PRIVATE}&ClientToken=t")).await.unwrap()["LoadBalancerId"],
        )
    };
    let replayed =
        off_and_on(Switch::ClbReplayOmitsId, async |clb, _, _| create(clb).await == create(clb).await);
    assert_eq!(replayed.await, [true, false]);

    let replayed = off_and_on(Switch::ClbShortLivedTokens, async |clb, _, _| {
        let first = create(clb).await;
        tokio::time::sleep(Duration::from_mins(1)).await;
        create(clb).await == first
    });
    assert_eq!(replayed.await, [true, false]);

    let replayed = off_and_on(Switch::ClbTokenOutlivesInstance, async |clb, _, _| {
        let first = create(clb).await;
        clb.console("DeleteLoadBalancer", &format!("LoadBalancerId={first}"));
        create(clb).await == first
    });
    assert_eq!(replayed.await, [false, true]);
}

#[tokio::test(start_paused = true)]
async fn member_batches() {
    const ADD: &str = "AddServerGroupBackendServers";
    let seen = off_and_on(Switch::ClbPartialBatches, async |clb, _, group| {
        let batch = format!("{group}&{}&{}", node(1, 9, 80), node(2, 2, 80));
        assert_eq!(clb.code(ADD, &batch).await, "InvalidServer.NotFound");
        members(clb, group).await.len()
    });
    assert_eq!(seen.await, [1, 2]);

    let in_order = off_and_on(Switch::ClbServerIdsUnordered, async |clb, _, group| {
        let reply = clb.read(ADD, &format!("{group}&{}&{}", node(1, 2, 80), node(2, 3, 80))).await;
        reply["ServerIds"][0] == members(clb, group).await[1]["ServerId"]
    });
    assert_eq!(in_order.await, [true, false]);

    let seen = off_and_on(Switch::ClbMembersUniqueByAddress, async |clb, _, group| {
        clb.emulator.add_pod_eni(PodEni::new("eni-1", "127.0.0.1".parse().unwrap(), "vpc-1"));
        let moved = node(1, 1, 80).replace("=ecs", "=eni").replace("=i-1", "=eni-1");
        clb.code(ADD, &format!("{group}&{moved}")).await
    });
    assert_eq!(seen.await, ["Ok", "InvalidServerPort.Conflict"]);

    let seen = off_and_on(Switch::ClbDropsReleasedMembers, async |clb, _, group| {
        clb.emulator.remove_server("i-1");
        members(clb, group).await.len()
    });
    assert_eq!(seen.await, [1, 0]);
}

#[tokio::test(start_paused = true)]
async fn instance_role_names() {
    let seen = off_and_on(Switch::ClbRoleNamesAsLines, async |clb, _, _| {
        clb.emulator.add_role(Role::instance("node"));
        let send = async |request: http::request::Builder| {
            clb.emulator.handle(request.body(Bytes::new()).unwrap()).await.unwrap()
        };
        let list = || Request::get("/volcstack/latest/iam/security_credentials?type=user&format=json");
        assert_eq!(send(list()).await.status(), 401);
        let token =
            send(Request::put("/latest/api/token").header("x-volc-ecs-metadata-token-ttl-seconds", 60));
        send(list().header("x-volc-ecs-metadata-token", token.await.body().to_vec())).await.into_body()
    });
    assert_eq!(seen.await, [r#"["node"]"#, "node"]);
}
