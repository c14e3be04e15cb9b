//! Every file in `config/examples` works once its placeholders are filled in.

use std::{collections::BTreeSet, fs, process::Command};

use anyhow::{Result, ensure};
use fairlead_e2e::{Process, Scratch, Testbed, programs, repository};
use fairlead_emulator::{ACCESS_KEY_ID, Certificate, Cloud, SECRET_ACCESS_KEY, Settings};
use fairlead_sim::Site;

#[tokio::test]
async fn each_clouds_example_becomes_ready() -> Result<()> {
    // The examples listen on ports that only root could bind.
    let bed = Testbed::empty(Settings { data_plane: false, ..Settings::default() }).await?;
    bed.cloud.add_certificate(Certificate::new("cert-1"));
    let _operator = bed.operator(&[]).await?;
    let mut applied = BTreeSet::from(["demo.yaml".to_owned()]);
    for cloud in Cloud::ALL {
        let site = Site::of(cloud);
        bed.cloud.add_vpc(site.network());
        let existing = bed.console(cloud).create_instance()?;
        let file = format!("{}.yaml", site.provider_type);
        let manifests = [
            ("accessKeyId: REPLACE-ME", format!("accessKeyId: {ACCESS_KEY_ID}")),
            ("REPLACE-ME", SECRET_ACCESS_KEY.into()),
            ("  credentials:", format!("  endpoint: {}\n  credentials:", bed.endpoint.url())),
            ("vpc-1", site.vpc.into()),
            (" n-1", format!(" {}", site.vpc)),
            ("vsw-1", site.subnet.into()),
            ("vsw-2", site.second_subnet.unwrap_or_default().into()),
            ("subnet-1", site.subnet.into()),
            ("sbn-1", site.subnet.into()),
            ("lb-1", existing),
        ]
        .into_iter()
        .fold(fs::read_to_string(repository(&format!("config/examples/{file}")))?, |text, (from, to)| {
            text.replace(from, &to)
        });
        assert!(manifests.contains(&bed.endpoint.url()), "{file} would reach for the real cloud");
        bed.plane.apply(&manifests).await?;
        bed.until_all_ready(2).await?;
        bed.kubectl("delete services web api").await?;
        applied.insert(file);
    }
    let files = fs::read_dir(repository("config/examples"))?
        .map(|entry| Ok(entry?.file_name().display().to_string()));
    assert_eq!(files.collect::<Result<BTreeSet<_>>>()?, applied);
    Ok(())
}

#[tokio::test]
async fn the_demo_runs_to_its_end() -> Result<()> {
    let folder = Scratch::new()?;
    let mut demo =
        Process::spawn(Command::new(programs::built("demo")?).arg("--once"), folder.join("demo.log"))?;
    let (status, output) = (demo.wait().await?, demo.log()?);
    ensure!(status.success(), "{output}");
    for shown in [
        "kubectl get ps",
        "elb-1/global",
        "clb-2/blog",
        "nlb-1/game",
        "clb-2/room-3",
        "Draining, 5m left",
        "api-pod",
        "admin-pod",
        "slb-2/web",
        "The clouds are empty.",
    ] {
        let any_node = shown.replace("-1/", "-2/");
        assert!(output.contains(shown) || output.contains(&any_node), "no {shown} in {output}");
    }
    Ok(())
}
