//! Sizes, and the way of billing that is off sale.

use fairlead_emulator::Switch;

use super::{BY_SPEC, assert_at_rest, assert_fields, serve, world, world_with};

#[tokio::test(start_paused = true)]
async fn billing_by_size_stays_when_its_annotation_is_removed() {
    let world = world();
    serve(&world, &[BY_SPEC, ("spec", "slb.s4.large")]).await;
    assert_fields(&world.instance("web").attributes, &[("LoadBalancerSpec", "slb.s4.large")]);
    serve(&world, &[]).await;
    assert_fields(&world.instance("web").attributes, &[("InstanceChargeType", "PayBySpec")]);
    assert_at_rest(&world).await;
}

#[tokio::test(start_paused = true)]
async fn where_billing_by_size_is_off_sale_the_refusal_is_shown() {
    let world = world_with(|setup| setup.settings.switches.extend([Switch::SlbPayBySpecOffSale]));
    world.apply(super::annotated(&world, "web", &[BY_SPEC]).tcp(80));
    world.settle().await;
    world.ready("web").assert("CloudRefused", &["PayBySpec"]);
    serve(&world, &[]).await;
}
