//! What is particular to Baidu's application BLB. Expectations come from the vendor's documents.

mod addresses;
mod annotations;
mod backends;
mod cloud;
mod crashes;
mod reuse;
mod take_over;

use fairlead_emulator::{Cloud, snapshot::Instance};
use fairlead_sim::{Json, Kind, VENDOR_CLUSTER_ID, World};
use serde_json::Value;

use crate::contract::assert_at_rest;

const ID: &str = "service.beta.kubernetes.io/cce-load-balancer-id";
const CREATED: &str = "cce-created";
const RESOURCE_NAME: &str = "cce-resource-name";
const NODES: [&str; 3] = ["node-1", "node-2", "node-3"];

fn world() -> World {
    World::new(Cloud::BaiduBlb)
}

fn key(suffix: &str) -> String {
    format!("service.beta.kubernetes.io/cce-{suffix}")
}

/// A world in which `web` is ready on port 80.
async fn with_web() -> World {
    let world = world();
    world.apply(world.service("web").tcp(80));
    world.settle().await;
    world.assert_ready("web");
    world
}

#[track_caller]
fn console(world: &World, action: &str, params: &str) -> Value {
    world.console().call(action, params).expect("the console takes the call")
}

#[track_caller]
fn blb(world: &World, id: &str) -> Instance {
    world.snapshot().instance(id).expect("the BLB exists").clone()
}

fn annotation(world: &World, service: &str, key: &str) -> String {
    world.object(Kind::Service, service)["metadata"]["annotations"][key].text().to_owned()
}

/// How CCE's tags name a Service.
fn own(world: &World, service: &str) -> String {
    format!("{VENDOR_CLUSTER_ID}/Service/UID/{}", world.object(Kind::Service, service).uid())
}

/// An application BLB from the console.
fn tagged_blb(world: &World, tags: &[(&str, &str)]) -> String {
    let tag =
        |((key, value), n): (&(&str, &str), u8)| format!("tags.{n}.tagKey={key} tags.{n}.tagValue={value}");
    let tags = tags.iter().zip(1..).map(tag).collect::<Vec<_>>().join(" ");
    let params = format!("vpcId={} subnetId={} {tags}", world.site.vpc, world.site.subnet);
    console(world, "CreateLoadBalancer", &params)["blbId"].text().to_owned()
}

/// An EIP from the console.
fn eip(world: &World, more: &str) -> String {
    let billing = "billing.paymentTiming=Postpaid billing.billingMethod=ByTraffic";
    console(world, "CreateEip", &format!("bandwidthInMbps=5 {billing} {more}"))["eip"].text().to_owned()
}

/// The values of the account's tags, whether or not anything bears them, that name one Service.
fn personal_tags(world: &World) -> Vec<String> {
    let reply = console(world, "UserTagList", "");
    let values = reply["tags"].items().iter().map(|tag| tag["tagValue"].text().to_owned());
    values
        .filter(|value| {
            value.contains("/UID/") || (value.starts_with("fl1-") && !value.contains("-retained-"))
        })
        .collect()
}

async fn delete(world: &World, service: &str) {
    world.delete(service);
    world.settle().await;
    assert!(!world.exists(service), "{service} stays: {:?}", world.ready(service));
}
