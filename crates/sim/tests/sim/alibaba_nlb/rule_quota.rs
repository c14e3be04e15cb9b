//! Source ranges that need about as many rules as a security group holds.

use std::{net::IpAddr, ops::Range};

use fairlead_sim::{Service, World};

use super::{assert_at_rest, world};

/// No two are adjacent, so none can be merged.
fn with_ranges(service: Service, numbers: Range<u8>) -> Service {
    service.spec("loadBalancerSourceRanges", numbers.map(|it| format!("10.{it}.0.0/24")).collect::<Vec<_>>())
}

fn client(number: u8) -> IpAddr {
    [10, number, 0, 1].into()
}

fn admitted(world: &World, port: u16) -> Vec<u8> {
    let access = world.listener("web", port).access;
    (0..=u8::MAX).filter(|number| access.admits(client(*number))).collect()
}

#[tokio::test(start_paused = true)]
async fn ports_stay_open_while_ranges_are_swapped_at_the_quota() {
    for group in ["", "all"] {
        let world = world();
        let web = world.service("web").tcp(80).tcp(443).tcp(8080).portable("share-group", group);
        world.apply(with_ranges(web.clone(), 0..60));
        world.settle().await;
        world.emulator.on_change(|emulator, call| {
            let listeners = &emulator.snapshot().instances[0].listeners;
            assert_eq!(listeners.len(), 3, "after {}", call.action);
            for access in listeners.iter().map(|listener| &listener.access) {
                let is_right = (20..60).all(|it| access.admits(client(it))) && !access.admits(client(99));
                assert!(is_right, "after {}: {access:?}", call.action);
            }
        });
        world.apply(with_ranges(web, 20..80));
        world.settle().await;
        world.assert_ready("web");
        assert_eq!(admitted(&world, 443), (20..80).collect::<Vec<_>>());
    }
}

#[tokio::test(start_paused = true)]
async fn many_ports_share_one_set_of_rules() {
    for group in ["", "all"] {
        let world = world();
        let web = (80..90).fold(world.service("web").portable("share-group", group), Service::tcp);
        world.apply(with_ranges(web, 0..22));
        world.settle().await;
        world.assert_ready("web");
        assert!((80..90).all(|port| admitted(&world, port) == (0..22).collect::<Vec<_>>()));
        assert_at_rest(&world).await;
    }
}

#[tokio::test(start_paused = true)]
async fn every_port_opens_to_the_ranges_that_fit() {
    let world = world();
    let web = (80..100).step_by(2).fold(world.service("web").portable("share-group", "all"), Service::tcp);
    world.apply(with_ranges(web, 0..22));
    world.settle().await;
    world.ready("web").assert("QuotaExceeded", &["200 rules"]);
    assert!((80..100).step_by(2).all(|port| admitted(&world, port).len() == 18));
    assert_at_rest(&world).await;
}
