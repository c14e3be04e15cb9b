//! Objects of a realistic size, written in bulk.

use std::{net::Ipv4Addr, ops::Range};

use anyhow::Result;
use fairlead_e2e::Testbed;
use fairlead_emulator::{Cloud, Server};
use fairlead_sim::{POOL, Site};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

pub const NODES: usize = 50;

/// The Node with number 0 is `node-1`.
pub fn nodes(bed: &Testbed, cloud: Cloud, numbers: Range<usize>) -> Result<Vec<Value>> {
    numbers.map(|number| node(bed, cloud, &format!("node-{}", number + 1), number)).collect()
}

/// Makes the server in the cloud, and returns its Node, which lists 50 images.
pub fn node(bed: &Testbed, cloud: Cloud, name: &str, number: usize) -> Result<Value> {
    let site = Site::of(cloud);
    let ip = Ipv4Addr::from_bits(Ipv4Addr::new(10, 1, 0, 1).to_bits() + u32::try_from(number)?).into();
    bed.cloud.add_server(Server::new(&format!("i-{name}"), ip, site.vpc));
    let image = |number: u32| {
        let name = format!("registry.example/team/application-{number}");
        json!({"names": [format!("{name}@sha256:{number:064x}"), format!("{name}:v1")], "sizeBytes": 100_000_000})
    };
    let mut node = site.node(name, ip, site.is_edge().then_some(POOL));
    (node["apiVersion"], node["kind"], node["metadata"]["name"]) = ("v1".into(), "Node".into(), name.into());
    node["status"]["images"] = (0..50).map(image).collect();
    Ok(node)
}

/// Pipes the objects to a command such as `kubectl create`.
pub async fn send(bed: &Testbed, command: &[&str], objects: &[Value]) -> Result<()> {
    let args = &[command, &["--validate=false", "--filename=-"]].concat();
    let send = |items| async move {
        let list = json!({"apiVersion": "v1", "kind": "List", "items": items});
        bed.plane.admin().run_with_input(args, &list.to_string()).await.map(drop)
    };
    Ok(stream::iter(objects.chunks(500)).map(send).buffer_unordered(4).try_collect::<()>().await?)
}
