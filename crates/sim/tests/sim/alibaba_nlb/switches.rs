//! One long story, under each behaviour of the cloud that no source confirms.

use fairlead_emulator::{Effect, Fault, Switch, snapshot::Access};

use super::{CERT, PODS, TLS, assert_at_rest, assert_fields, listener_fields, web, world_with};

#[tokio::test(start_paused = true)]
async fn the_story_ends_the_same_with_any_switch() {
    let all: Vec<_> =
        Switch::ALL.iter().copied().filter(|switch| format!("{switch:?}").starts_with("Nlb")).collect();
    assert!(all.contains(&Switch::NlbGroupsShareTheLock));
    for switches in all.chunks(1).chain([&all[..], &[]]) {
        println!("with {switches:?}");
        story(switches).await;
    }
}

async fn story(switches: &[Switch]) {
    let world = world_with(|setup| setup.settings.switches = switches.iter().copied().collect());
    let serve = async |more: &[(&str, &str)], range: &str| {
        let service = web(&world, &[&[TLS, CERT, ("idle-timeout", "30")], more].concat()).tcp(80).udp(53);
        world.apply(service.spec("loadBalancerSourceRanges", [range]));
        world.set_pods("web", ["node-1", "node-2"]);
        world.settle().await;
        world.assert_ready("web");
        assert_eq!(world.listener("web", 53).access, Access::Only(vec![range.into()]));
        assert_at_rest(&world).await;
    };
    for action in [
        "CreateLoadBalancer",
        "CreateServerGroup",
        "AddServersToServerGroup",
        "CreateListener",
        "AuthorizeSecurityGroup",
    ] {
        world.emulator.inject(Fault::new(Effect::LoseReply).action(action).times(1));
    }
    serve(&[], "192.0.2.0/24").await;

    serve(&[PODS, ("scheduler", "Wlc"), ("cps", "100")], "198.51.100.0/24").await;
    assert_fields(&listener_fields(&world), &[("IdleTimeout", "30"), ("Scheduler", "Wlc"), ("Cps", "100")]);
    assert_eq!(world.backends("web", 53).len(), 2);

    world.delete("web");
    world.settle().await;
    world.assert_cloud_is_empty();
}
