//! What a Service leaves behind when it vanishes with no teardown.

use fairlead_emulator::{Cloud, Snapshot};
use fairlead_sim::{Kind, World, on_clouds};

use super::{Probe, has_acls, ports, with_web};

on_clouds! {
    all:
    an_instance_is_reported_and_goes_with_all_that_was_made_for_it,
    a_listener_on_a_users_instance_is_reported_and_can_be_removed,
    what_a_live_service_uses_is_never_removed,
}
on_clouds! { [slb, clb, blb, nlb]: a_vanished_sharer_is_reported_and_can_be_removed }
on_clouds! { [slb, elb, clb, blb, nlb]: what_outlives_a_deleted_instance_is_reported }

/// With an ACL or an EIP of its own, whichever the cloud has.
async fn with_all_parts(cloud: Cloud) -> World {
    let world = World::new(cloud);
    let ranges: &[_] = if has_acls(cloud) { &["192.0.2.0/24"] } else { &[] };
    world.apply(world.service("web").tcp(80).spec("loadBalancerSourceRanges", ranges));
    world.settle().await;
    world
}

/// Deletes the first orphan, which must leave none.
async fn clean_up(world: &World) {
    world.delete_orphan(&world.orphans()[0].0).await.unwrap();
    world.resync().await;
    assert_eq!(world.orphans(), []);
}

async fn an_instance_is_reported_and_goes_with_all_that_was_made_for_it(cloud: Cloud) {
    let world = with_all_parts(cloud).await;
    let id = world.instance("web").id;
    world.erase("web");
    let before = world.bookmark();
    world.restart().await;
    // An ELB has room for our owner tag only, and so for no name.
    let name = if cloud == Cloud::AlibabaElb { "" } else { "default/web" };
    assert_eq!(world.orphans(), [(id.clone(), name.to_owned())]);
    let events = world.events_about(Kind::LoadBalancerProvider, world.site.provider);
    events.last().unwrap().assert("Orphaned", &[&id, name]);
    world.assert_no_writes_since(before);

    clean_up(&world).await;
    world.assert_cloud_is_empty();
}

async fn what_outlives_a_deleted_instance_is_reported(cloud: Cloud) {
    let world = with_all_parts(cloud).await;
    let id = world.instance("web").id;
    world.erase("web");
    world.console().delete_instance(&id).unwrap();
    world.restart().await;
    let Snapshot { eips, acls, loose_groups, .. } = world.snapshot();
    assert_eq!((eips.len() + acls.len(), world.orphans().len()), (1, 1 + loose_groups.len()));

    clean_up(&world).await;
    world.assert_cloud_is_empty();
}

async fn a_listener_on_a_users_instance_is_reported_and_can_be_removed(cloud: Cloud) {
    let world = World::new(cloud);
    let id = world.console().create_instance().unwrap();
    world.console().create_listener(&id, 6443).unwrap();
    let groups = world.snapshot().instances[0].groups.len();
    world.apply(world.service("web").tcp(80).reusing(&id));
    world.settle().await;
    world.erase("web");
    world.restart().await;
    assert_eq!(world.orphans()[0].0, format!("{id}/80/TCP"));

    clean_up(&world).await;
    assert_eq!(ports(&world, &id), [6443]);
    assert_eq!(world.snapshot().instances[0].groups.len(), groups);
}

async fn a_vanished_sharer_is_reported_and_can_be_removed(cloud: Cloud) {
    let world = World::new(cloud);
    for (name, port) in [("web", 80), ("api", 443)] {
        world.apply(world.service(name).tcp(port).portable("share-group", "all"));
    }
    world.settle().await;
    let (id, group) = (world.instance("web").id, world.listener("api", 443).group_id.unwrap());
    let probe = Probe::start(&world, "web", 80);
    world.erase("api");
    world.restart().await;
    // Baidu's listeners and groups have room for our owner tag only.
    let name = if cloud == Cloud::BaiduBlb { "" } else { "default/api" };
    let expected = [format!("{id}/443/TCP"), format!("{id}/{group}")].map(|id| (id, name.to_owned()));
    assert_eq!(world.orphans(), expected);

    clean_up(&world).await;
    assert_eq!((ports(&world, &id), world.instance("web").groups.len()), (vec![80], 1));
    probe.assert_no_gap();
}

async fn what_a_live_service_uses_is_never_removed(cloud: Cloud) {
    let world = with_web(cloud).await;
    let (id, before) = (world.instance("web").id, world.bookmark());
    for used in [id.clone(), format!("{id}/80/TCP")] {
        assert!(world.delete_orphan(&used).await.unwrap_err().contains("not an orphan"));
    }
    world.assert_no_writes_since(before);
}
