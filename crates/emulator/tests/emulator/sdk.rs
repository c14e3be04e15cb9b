//! The vendors' own Python SDKs against the emulator.

use std::path::Path;
use std::time::Duration;

use fairlead_emulator::{BandwidthPackage, Certificate, Emulator, PodEni, Role, Server, Vpc};
use tokio::process::Command;

use crate::slb_client::Slb;

/// Serves the emulator and runs a script of `sdk/` against it, with no inherited credentials or proxy.
pub async fn run_script(emulator: &Emulator, name: &str) {
    let python = std::env::var_os("FAIRLEAD_PYTHON")
        .expect("FAIRLEAD_PYTHON must name a Python with the vendors' SDKs: run `cargo xtask test`");
    let endpoint = emulator.serve("127.0.0.1:0").await.unwrap();
    let home = tempfile::tempdir().unwrap();
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("sdk").join(name);
    let mut command = Command::new(python);
    command.arg(script).arg(endpoint.url()).env_clear().env("HOME", home.path()).kill_on_drop(true);
    let output = command.output().await.unwrap();
    print!("{}", String::from_utf8_lossy(&output.stdout));
    assert!(output.status.success(), "{name} failed:\n{}", String::from_utf8_lossy(&output.stderr));
}

#[tokio::test]
async fn alibabas_sdks_drive_every_slb_action() {
    let emulator = Slb::new().emulator;
    emulator.configure(|settings| (settings.busy, settings.data_plane) = (Duration::ZERO, false));
    for ip in ["10.1.0.1", "10.1.0.2", "fd00::1"] {
        emulator.add_pod_eni(PodEni::new("eni-1", ip.parse().unwrap(), "vpc-1"));
    }
    emulator.add_certificate(Certificate::new("cert-1"));
    emulator.add_certificate(Certificate::new("cert-2"));
    emulator.add_role(Role::oidc("acs:ram::1:role/lb", "projected-token"));

    run_script(&emulator, "alibaba_slb.py").await;

    assert!(emulator.snapshot().is_empty());
}

#[tokio::test]
async fn alibabas_sdks_drive_every_nlb_action() {
    let emulator = Emulator::default();
    emulator.configure(|settings| {
        (settings.busy, settings.settle, settings.data_plane) = (Duration::ZERO, Duration::ZERO, false);
    });
    emulator.add_vpc(
        Vpc::new("vpc-1", "cn-hangzhou")
            .with_subnet("vsw-a")
            .with_subnet_in("vsw-b", 'b')
            .with_subnet_in("vsw-c", 'c'),
    );
    emulator.edit_inventory(|it| it.bandwidth_packages.push(BandwidthPackage::new("cbwp-1", "cn-hangzhou")));
    for number in [1, 2] {
        emulator.add_server(Server::new(&format!("i-{number}"), [10, 0, 0, number].into(), "vpc-1"));
        emulator.add_certificate(Certificate::new(&format!("cert-{number}")));
    }

    run_script(&emulator, "alibaba_nlb.py").await;

    assert!(emulator.snapshot().is_empty());
}
