//! Keys that are not stored: RRSA and the ECS role.

use std::time::Duration;

use fairlead_emulator::Role;
use fairlead_sim::World;
use serde_json::json;

use super::{serve, world, world_with};

const ROLE: &str = "acs:ram::1:role/lb";

/// The first keys last an hour at most, so this takes new ones.
async fn assert_works_a_day_later(world: &World) {
    tokio::time::advance(Duration::from_hours(24)).await;
    world.add_node("node-4");
    world.settle().await;
    assert_eq!(world.backends("web", 80).len(), 4);
}

#[tokio::test(start_paused = true)]
async fn a_service_account_token_is_traded_for_keys_and_read_anew_each_time() {
    let folder = tempfile::tempdir().unwrap();
    let project = |token: &str| std::fs::write(folder.path().join("slb"), token).unwrap();
    let world = world_with(|setup| setup.config.token_folder = folder.path().into());
    let identity = json!({"role": ROLE, "identityProvider": "acs:ram::1:oidc-provider/ack"});
    world.edit_provider(json!({"credentials": {"secretRef": null, "workloadIdentity": identity}}));
    world.emulator.add_role(Role::oidc(ROLE, "first.jwt"));
    project("untrusted.jwt");
    world.settle().await;
    let rejected = world.provider_ready();
    rejected.assert("CredentialsRejected", &["AssumeRoleWithOIDC"]);
    assert!(!rejected.message.contains("untrusted.jwt"));

    project("first.jwt\n");
    serve(&world, &[]).await;
    world.emulator.add_role(Role::oidc(ROLE, "second.jwt"));
    project("second.jwt");
    assert_works_a_day_later(&world).await;
}

#[tokio::test(start_paused = true)]
async fn the_nodes_role_is_found_or_named() {
    for role in [json!({}), json!({"name": "worker"})] {
        let world = world();
        world.edit_provider(json!({"credentials": {"secretRef": null, "instanceRole": role}}));
        world.settle().await;
        world.provider_ready().assert("CredentialsRejected", &["is the role attached to this machine?"]);
        world.emulator.add_role(Role::instance("worker"));
        serve(&world, &[]).await;
        assert_works_a_day_later(&world).await;
    }
}

#[tokio::test(start_paused = true)]
async fn wrong_keys_and_settings_show_on_the_provider() {
    let world = world();
    world.set_keys(fairlead_emulator::ACCESS_KEY_ID, "wrong");
    world.settle().await;
    world.provider_ready().assert("CredentialsRejected", &["SignatureDoesNotMatch"]);
    world.edit_provider(json!({"credentials": {"secretRef": null, "workloadIdentity": {"role": ROLE}}}));
    world.settle().await;
    world.provider_ready().assert("InvalidProvider", &["OIDC provider"]);
}
