//! Alibaba SLB. The expected values come from the vendor's pages and SDK, not from our option table.

mod access;
mod backends;
mod billing;
mod calls;
mod credentials;
mod instances;
mod listeners;
mod manifests;
mod quotas;
mod refusals;
mod replacements;
mod reuse;
mod switches;
mod take_over;

use fairlead_emulator::{Certificate, Cloud, snapshot::Fields};
use fairlead_sim::{Json, Service, Setup, World};
use serde_json::json;

use crate::contract::assert_at_rest;

/// Annotations by their suffix, or API fields by their name.
type Pairs<'a> = &'a [(&'a str, &'a str)];

const BACKEND_TYPE: &str = "service.beta.kubernetes.io/backend-type";
const HTTP: (&str, &str) = ("protocol-port", "http:80");
const HTTPS: (&str, &str) = ("protocol-port", "https:80");
const CERT: (&str, &str) = ("cert-id", "cert-1");
const INTRANET: (&str, &str) = ("address-type", "intranet");
const BY_SPEC: (&str, &str) = ("instance-charge-type", "PayBySpec");

fn world() -> World {
    world_with(|_| {})
}

/// With the certificates `cert-1` to `cert-3` and `cert-old`, which has expired.
fn world_with(change: impl FnOnce(&mut Setup)) -> World {
    let mut setup = Setup::new(Cloud::AlibabaSlb);
    change(&mut setup);
    let world = World::start(setup);
    for id in ["cert-1", "cert-2", "cert-3"] {
        world.emulator.add_certificate(Certificate::new(id));
    }
    world.emulator.add_certificate(Certificate { expired: true, ..Certificate::new("cert-old") });
    // The documented rates would only make the stories longer.
    world.edit_provider(json!({"limits": {"callsPerSecond": 1000}}));
    world
}

/// A suffix with a slash is a whole key.
fn key(world: &World, suffix: &str) -> String {
    if suffix.contains('/') { suffix.to_owned() } else { world.site.key(suffix) }
}

fn annotated(world: &World, name: &str, annotations: Pairs) -> Service {
    let annotate =
        |service: Service, (suffix, value): &(&str, &str)| service.annotate(&key(world, suffix), value);
    annotations.iter().fold(world.service(name), annotate)
}

/// Makes `web` ready on TCP port 80, with just these annotations.
async fn serve(world: &World, annotations: Pairs<'_>) {
    world.apply(annotated(world, "web", annotations).tcp(80));
    world.settle().await;
    world.assert_ready("web");
}

#[track_caller]
fn assert_fields(actual: &Fields, expected: Pairs) {
    for (field, value) in expected {
        assert_eq!(actual.get(*field).map(String::as_str), Some(*value), "{field} in {actual:?}");
    }
}

/// A console call that must work. Returns one field of its reply.
#[track_caller]
fn console(world: &World, action: &str, params: &str, field: &str) -> String {
    world.console().call(action, params).expect(action)[field].text().to_owned()
}

#[track_caller]
fn edit_in_console(world: &World, action: &str, params: &str) {
    world.console().call(action, params).expect(action);
}

/// A user's ACL with one entry.
fn acl(world: &World, name: &str, range: &str) -> String {
    let id = console(world, "CreateAccessControlList", &format!("AclName={name}"), "AclId");
    edit_in_console(
        world,
        "AddAccessControlListEntry",
        &format!(r#"AclId={id} AclEntrys=[{{"entry":"{range}"}}]"#),
    );
    id
}
