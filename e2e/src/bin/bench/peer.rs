//! Alibaba's cloud controller manager, pointed at the testbed.

use std::{path::Path, process::Command};

use anyhow::Result;
use clap::ValueEnum;
use fairlead_e2e::{Process, ReservedPort, Testbed};
use fairlead_emulator::{ACCESS_KEY_ID, Cloud, SECRET_ACCESS_KEY};
use fairlead_sim::{Site, VENDOR_CLUSTER_ID};
use serde_json::json;

use crate::isolation;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Tuning {
    /// 3 Services at a time, and 20 requests a second to the API server
    Default,
    /// 64 and 1,000
    Tuned,
}

pub struct Peer {
    pub process: Process,
    _ports: [ReservedPort; 2],
}

impl Peer {
    pub fn start(program: &Path, tuning: Tuning, bed: &Testbed, cloud: Cloud) -> Result<Self> {
        isolation::check()?;
        let controller = if cloud == Cloud::AlibabaNlb {
            "--controllers=nlb"
        } else {
            // It sends twice as many as the API documents.
            bed.cloud.configure(|settings| settings.members_per_call = Some(40));
            "--controllers=service"
        };
        let site = Site::of(cloud);
        let zone = format!("{}-a", site.region);
        let config = json!({"Global": {
            "clusterID": VENDOR_CLUSTER_ID,
            "region": site.region,
            "vpcid": site.vpc,
            "zoneid": zone,
            "vswitchid": format!("{zone}:{}", site.subnet),
            "serviceMaxConcurrentReconciles": if tuning == Tuning::Tuned { 64 } else { 3 },
        }});
        let ports = [ReservedPort::on_loopback()?, ReservedPort::on_loopback()?];
        let endpoints = ["SLB", "ECS", "VPC", "NLB", "EFLO_CONTROLLER", "METADATA"];
        let mut command = Command::new(program);
        command
            .env("KUBECONFIG", bed.plane.kubeconfig())
            .env("ACCESS_KEY_ID", ACCESS_KEY_ID)
            .env("ACCESS_KEY_SECRET", SECRET_ACCESS_KEY)
            .env("ALICLOUD_CLIENT_SCHEME", "HTTP")
            .envs(endpoints.map(|name| (format!("{name}_ENDPOINT"), bed.endpoint.url())))
            .arg("--cloud-config")
            .arg(bed.plane.folder().write("cloud-config.json", config.to_string())?)
            .args([controller, "--configure-cloud-routes=false", "--leader-elect=false"])
            .arg("--pprof-bind-addr=0")
            .arg(format!("--metrics-bind-addr={}", ports[0].address()))
            .arg(format!("--health-probe-bind-addr={}", ports[1].address()));
        if tuning == Tuning::Tuned {
            command.args(["--kube-api-qps=1000", "--kube-api-burst=1000"]);
        }
        Ok(Self { process: Process::spawn(&command, bed.plane.folder().join("peer.log"))?, _ports: ports })
    }
}
