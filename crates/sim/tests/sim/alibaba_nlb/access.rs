//! Source ranges, which a security group enforces.

use fairlead_emulator::snapshot::Access;
use fairlead_sim::Json;

use super::{assert_at_rest, assert_refused, serve, world};

#[tokio::test(start_paused = true)]
async fn each_member_of_a_share_group_has_its_own_ranges() {
    let world = world();
    let member = |name, port| world.service(name).portable("share-group", "all").tcp(port);
    world.apply(member("office", 80).spec("loadBalancerSourceRanges", ["192.0.2.0/24"]));
    world.apply(member("partner", 81).spec("loadBalancerSourceRanges", ["198.51.100.0/24"]));
    world.apply(member("open", 82));
    world.settle().await;
    let only = |range: &str| Access::Only(vec![range.into()]);
    assert_eq!(world.listener("office", 80).access, only("192.0.2.0/24"));
    assert_eq!(world.listener("partner", 81).access, only("198.51.100.0/24"));
    assert_eq!(world.listener("open", 82).access, Access::Everyone);
    assert_at_rest(&world).await;

    world.delete("office");
    world.settle().await;
    assert_eq!(world.listener("partner", 81).access, only("198.51.100.0/24"));
    world.delete("partner");
    world.delete("open");
    world.settle().await;
    world.assert_cloud_is_empty();
}

#[tokio::test(start_paused = true)]
async fn ipv4_ranges_keep_ipv6_clients_out() {
    let world = world();
    let service = world.service("web").vendor("ip-version", "DualStack").tcp(80);
    world.apply(service.spec("loadBalancerSourceRanges", ["192.0.2.0/24"]));
    world.settle().await;
    let id = &world.snapshot().acls[0].id;
    let params = format!("RegionId=cn-hangzhou SecurityGroupId={id}");
    let shown = world.console().call("DescribeSecurityGroupAttribute", &params).unwrap();
    let rules = shown["Permissions"]["Permission"].items();
    assert!(
        rules.iter().any(|rule| rule["Policy"] == "Drop" && rule["Ipv6SourceCidrIp"] == "::/0"),
        "{shown}"
    );
}

#[tokio::test(start_paused = true)]
async fn the_users_security_group_is_joined_and_left_but_never_deleted() {
    let world = world();
    let made = world.console().call("CreateSecurityGroup", "RegionId=cn-hangzhou VpcId=vpc-nlb").unwrap();
    let id = made["SecurityGroupId"].text();
    let joined = || {
        let params = format!("LoadBalancerId={}", world.instance("web").id);
        world.console().call("GetLoadBalancerAttribute", &params).unwrap()["SecurityGroupIds"]
            .items()
            .to_vec()
    };
    serve(&world, &[("security-group-ids", id)]).await;
    assert_eq!(joined(), [id]);
    assert_at_rest(&world).await;
    serve(&world, &[("security-group-ids", "")]).await;
    assert_eq!(joined(), [""; 0]);
    world.delete("web");
    world.settle().await;
    assert_eq!(world.snapshot().acls.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_service_that_relies_on_an_acl_gets_no_open_port() {
    assert_refused(&[("acl-id", "acl-1"), ("acl-status", "on")], &["no ACLs", "loadBalancerSourceRanges"])
        .await;
}
