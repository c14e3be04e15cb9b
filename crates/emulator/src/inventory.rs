//! What exists in the clouds besides load balancers. One inventory serves all of them.

use std::net::IpAddr;

use serde::Deserialize;

use crate::accounts::default_account;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Inventory {
    pub vpcs: Vec<Vpc>,
    pub servers: Vec<Server>,
    pub pod_enis: Vec<PodEni>,
    pub certificates: Vec<Certificate>,
    pub bandwidth_packages: Vec<BandwidthPackage>,
    /// The IDs of the EIPs that a zone of an NLB may be given.
    pub spare_eips: Vec<String>,
}

impl Inventory {
    pub fn vpc(&self, id: &str) -> Option<&Vpc> {
        self.vpcs.iter().find(|vpc| vpc.id == id)
    }

    pub fn server(&self, id: &str) -> Option<&Server> {
        self.servers.iter().find(|server| server.id == id)
    }

    pub fn pod_eni(&self, ip: IpAddr) -> Option<&PodEni> {
        self.pod_enis.iter().find(|eni| eni.ip == ip)
    }

    pub fn certificate(&self, id: &str) -> Option<&Certificate> {
        self.certificates.iter().find(|certificate| certificate.id == id)
    }

    /// Where the data plane reaches a backend. It dials nothing that the inventory does not list.
    pub(crate) fn dial_address(&self, server_id: &str, ip: IpAddr) -> Option<IpAddr> {
        let pod = || self.pod_eni(ip).map(|eni| eni.dial.unwrap_or(ip));
        match self.server(server_id).or_else(|| self.servers.iter().find(|server| server.ip == ip)) {
            Some(server) => server.running.then(|| server.dial.unwrap_or(server.ip)),
            None => pod(),
        }
    }
}

/// A VPC, or an edge network. Its servers and interfaces share its region and account.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Vpc {
    pub id: String,
    /// The region, or the edge site.
    pub region: String,
    #[serde(default = "default_cidr")]
    pub cidr: String,
    #[serde(default)]
    pub subnets: Vec<Subnet>,
    #[serde(default = "default_account")]
    pub account: String,
}

impl Vpc {
    pub fn new(id: &str, region: &str) -> Self {
        Self {
            id: id.into(),
            region: region.into(),
            cidr: default_cidr(),
            subnets: Vec::new(),
            account: default_account(),
        }
    }

    pub fn with_subnet(mut self, id: &str) -> Self {
        self.subnets.push(Subnet { id: id.into(), zone: None, cidr: None, full: false });
        self
    }

    /// In the zone `<region>-<letter>`.
    pub fn with_subnet_in(mut self, id: &str, letter: char) -> Self {
        let zone = Some(format!("{}-{letter}", self.region));
        self.subnets.push(Subnet { id: id.into(), zone, cidr: None, full: false });
        self
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Subnet {
    pub id: String,
    /// `<region>-a` if absent.
    pub zone: Option<String>,
    /// The VPC's if absent.
    pub cidr: Option<String>,
    /// No address is left for a new instance.
    #[serde(default)]
    pub full: bool,
}

impl Subnet {
    pub(crate) fn zone_in(&self, vpc: &Vpc) -> String {
        self.zone.clone().unwrap_or_else(|| format!("{}-a", vpc.region))
    }

    pub(crate) fn cidr_in<'a>(&'a self, vpc: &'a Vpc) -> &'a str {
        self.cidr.as_ref().unwrap_or(&vpc.cidr)
    }
}

/// A virtual machine.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Server {
    pub id: String,
    pub ip: IpAddr,
    pub vpc: String,
    #[serde(default = "yes")]
    pub running: bool,
    /// What the data plane dials instead of `ip`.
    pub dial: Option<IpAddr>,
}

impl Server {
    pub fn new(id: &str, ip: IpAddr, vpc: &str) -> Self {
        Self { id: id.into(), ip, vpc: vpc.into(), running: true, dial: None }
    }

    pub fn dialled_at(self, address: IpAddr) -> Self {
        Self { dial: Some(address), ..self }
    }
}

/// A pod's address on a network interface. Several addresses may share one interface.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PodEni {
    pub id: String,
    pub ip: IpAddr,
    pub vpc: String,
    /// What the data plane dials instead of `ip`, since an EndpointSlice may not hold a loopback address.
    pub dial: Option<IpAddr>,
    /// The address is the interface's primary one, as when a pod has the interface to itself.
    #[serde(default)]
    pub primary: bool,
}

impl PodEni {
    pub fn new(id: &str, ip: IpAddr, vpc: &str) -> Self {
        Self { id: id.into(), ip, vpc: vpc.into(), dial: None, primary: false }
    }

    pub fn dialled_at(self, address: IpAddr) -> Self {
        Self { dial: Some(address), ..self }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Certificate {
    pub id: String,
    #[serde(default)]
    pub expired: bool,
}

impl Certificate {
    pub fn new(id: &str) -> Self {
        Self { id: id.into(), expired: false }
    }
}

/// Bandwidth that the EIPs of one region and ISP can share.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct BandwidthPackage {
    pub id: String,
    pub region: String,
    pub isp: String,
}

impl BandwidthPackage {
    pub fn new(id: &str, region: &str) -> Self {
        Self { id: id.into(), region: region.into(), isp: "BGP".into() }
    }
}

fn default_cidr() -> String {
    "10.0.0.0/8".to_owned()
}

fn yes() -> bool {
    true
}
