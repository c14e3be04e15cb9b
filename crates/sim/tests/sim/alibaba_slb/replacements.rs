//! A listener that must be deleted for one of another protocol, which the cloud then refuses.

use std::time::Duration;

use fairlead_emulator::snapshot::Protocol;
use fairlead_sim::{Service, World};

use super::{CERT, world};

async fn serving(ports: impl Fn(Service) -> Service) -> (World, Service) {
    let world = world();
    let web = ports(world.service("web"));
    world.apply(web.clone());
    world.settle().await;
    world.assert_ready("web");
    (world, web)
}

#[tokio::test(start_paused = true)]
async fn a_refused_replacement_closes_its_port_only_once() {
    let (world, web) = serving(|it| it.tcp(443).udp(443)).await;
    let https = web.vendor("protocol-port", "https:443").vendor(CERT.0, CERT.1);
    world.apply(https);
    world.wait(Duration::from_secs(10)).await;
    world.ready("web").assert("CloudRefused", &["stays until the Service is edited"]);

    let before = world.bookmark();
    world.wait(Duration::from_mins(10)).await;
    world.restart_and_wait(Duration::from_mins(10)).await;
    world.assert_no_writes_since(before);
    world.ready("web").assert("CloudRefused", &["stays until the Service is edited"]);
    assert!(world.instance("web").listener(Protocol::Tcp, 443).is_some_and(|it| it.running));

    world.apply(world.service("web").tcp(443).vendor("protocol-port", "https:443").vendor(CERT.0, CERT.1));
    world.settle().await;
    world.assert_ready("web");
    assert_eq!(world.listener("web", 443).protocol, Protocol::Https);
}

#[tokio::test(start_paused = true)]
async fn a_redirect_waits_for_its_target() {
    let (world, web) = serving(|it| it.tcp(80).tcp(443)).await;
    let before = world.bookmark();
    let redirect = web.vendor("protocol-port", "https:443,http:80").vendor("forward-port", "80:443");
    world.apply(redirect.vendor(CERT.0, "cert-missing"));
    world.wait(Duration::from_mins(1)).await;
    world.ready("web").assert("CloudRefused", &["cannot replace listener 443/TCP", "cert-missing"]);
    world.assert_no_writes_since(before);
}
