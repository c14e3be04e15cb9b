//! A provider's credentials, validation and finalizer.

use anyhow::Result;
use fairlead_e2e::{Testbed, traffic};
use fairlead_emulator::{ACCESS_KEY_ID, Cloud::AlibabaSlb, Fault, Key, SECRET_ACCESS_KEY, Settings};
use serde_json::json;
use tokio::{io::AsyncReadExt, net::TcpListener};

#[tokio::test]
async fn trouble_with_credentials_shows_on_the_provider_and_rotation_needs_no_restart() -> Result<()> {
    let bed = Testbed::on(AlibabaSlb).await?;
    let until = async |reason| bed.until_reason("lbprovider", "slb", reason).await;
    bed.kubectl("delete secret cloud-keys -n fairlead-system").await?;
    let _operator = bed.operator(&[]).await?;
    assert_eq!(until("SecretMissing").await?, "Secret fairlead-system/cloud-keys does not exist");
    bed.apply(Testbed::service(AlibabaSlb, "web").tcp(8080)).await?;
    bed.until_reason("service", "web", "ProviderNotReady").await?;

    bed.set_keys(ACCESS_KEY_ID, "the-wrong-secret").await?;
    assert!(until("CredentialsRejected").await?.contains("SignatureDoesNotMatch"));
    let outage = bed.cloud.inject(Fault::outage(AlibabaSlb));
    bed.set_keys(ACCESS_KEY_ID, &format!("{SECRET_ACCESS_KEY}\n")).await?;
    until("CloudUnavailable").await?;
    bed.cloud.clear_fault(outage);
    let address = bed.until_ready("web").await?;

    bed.cloud.add_key(Key::new("next-key", "the-next-secret"));
    bed.set_keys("next-key", "the-next-secret").await?;
    bed.cloud.revoke_key(ACCESS_KEY_ID);
    bed.kubectl("delete node n1").await?;
    traffic::until_answered_by(address, &["n2/web"]).await?;

    // In another account the instance would seem to be gone, and be leaked.
    bed.cloud.add_key(Key::new("stranger", "the-strangers-secret").in_account("2000000000000002"));
    bed.set_keys("stranger", "the-strangers-secret").await?;
    until("WrongAccount").await?;
    bed.kubectl("delete service web --wait=false").await?;
    bed.until_reason("service", "web", "ProviderNotReady").await?;
    let seen =
        bed.kubectl("get events,lbproviders,lbbindings,services -A -o yaml").await? + &bed.operator_log();
    for secret in [SECRET_ACCESS_KEY, "the-wrong-secret", "the-next-secret", "the-strangers-secret"] {
        assert!(!seen.contains(secret), "{secret}");
    }
    bed.set_keys("next-key", "the-next-secret").await?;
    bed.kubectl("wait --for=delete service/web --timeout=3m").await?;
    assert!(bed.cloud.snapshot().is_empty());
    Ok(())
}

#[tokio::test]
async fn the_api_server_guards_a_provider_and_its_services_hold_it() -> Result<()> {
    let bed = Testbed::on(AlibabaSlb).await?;
    // Until the provider has connected, its VPC can be corrected.
    for vpc in ["vpc-typo", "vpc-slb"] {
        bed.patch("lbprovider slb", json!({"spec": {"network": {"vpcId": vpc}}})).await?;
    }
    let mut operator = bed.operator(&[]).await?;
    bed.until_reason("lbprovider", "slb", "Ready").await?;
    operator.terminate().await?;
    for (spec, complaint) in [
        (json!({"type": "baidu-blb"}), "type is immutable"),
        (json!({"region": "cn-beijing"}), "region is immutable"),
        (json!({"region": "example.com/"}), "should match"),
        (json!({"network": {"vpcId": "vpc-2"}}), "vpcId is immutable"),
        (json!({"network": null}), "vpcId is immutable"),
        (json!({"endpoint": null}), "endpoint is immutable"),
        (json!({"vendorClusterId": "other"}), "vendorClusterId is immutable"),
        (json!({"credentials": {"instanceRole": {}}}), "exactly one"),
        (json!({"credentials": {"secretRef": null}}), "exactly one"),
    ] {
        let refusal = bed.patch("lbprovider slb", json!({"spec": spec})).await.unwrap_err();
        assert!(format!("{refusal:#}").contains(complaint), "{refusal:#}");
    }

    let _operator = bed.operator(&[]).await?;
    let mut unknown = bed.provider(AlibabaSlb);
    (unknown["metadata"]["name"], unknown["spec"]["type"]) = ("unknown".into(), "alibaba-alb".into());
    bed.apply_all([unknown]).await?;
    assert!(
        bed.until_reason("lbprovider", "unknown", "InvalidProvider").await?.contains("allowed: alibaba-slb")
    );

    bed.apply(Testbed::service(AlibabaSlb, "web").tcp(8080)).await?;
    let address = bed.until_ready("web").await?;
    bed.kubectl("delete lbprovider slb --wait=false").await?;
    bed.apply(Testbed::service(AlibabaSlb, "late").tcp(8080)).await?;
    assert_eq!(bed.until_reason("service", "late", "NoProvider").await?, "provider slb is being deleted");
    bed.kubectl("delete node n1").await?;
    traffic::until_answered_by(address, &["n2/web"]).await?;
    bed.kubectl("delete service web").await?;
    bed.kubectl("wait --for=delete lbprovider/slb --timeout=3m").await?;
    assert!(bed.cloud.snapshot().is_empty());
    Ok(())
}

#[tokio::test]
async fn an_endless_reply_is_cut_off() -> Result<()> {
    let bed = Testbed::empty(Settings::default()).await?;
    let server = TcpListener::bind("127.0.0.1:0").await?;
    let mut provider = bed.provider(AlibabaSlb);
    provider["spec"]["endpoint"] = format!("http://{}", server.local_addr()?).into();
    tokio::spawn(async move {
        while let Ok((mut client, _)) = server.accept().await {
            let _ = client.read(&mut [0; 4096]).await;
            let mut endless = b"HTTP/1.0 200 OK\r\n\r\n".chain(tokio::io::repeat(b' ').take(1 << 30));
            let _ = tokio::io::copy(&mut endless, &mut client).await;
        }
    });
    bed.apply_all([provider]).await?;
    let _operator = bed.operator(&[]).await?;
    assert!(
        bed.until_reason("lbprovider", "slb", "CloudUnavailable")
            .await?
            .contains("longer than 16777216 bytes")
    );
    Ok(())
}

#[tokio::test]
async fn the_metadata_service_is_asked_past_the_proxy() -> Result<()> {
    let bed = Testbed::empty(fairlead_emulator::Settings::default()).await?;
    bed.cloud.add_vpc(fairlead_sim::Site::of(AlibabaSlb).network());
    bed.cloud.add_role(fairlead_emulator::Role::instance("worker"));
    let mut provider = bed.provider(AlibabaSlb);
    provider["spec"]["credentials"] = json!({"instanceRole": {}});
    provider["spec"]["endpoint"] = bed.endpoint.url().replace("127.0.0.1", "localhost").into();
    provider["spec"]["endpoints"] = json!({"metadata": bed.endpoint.url()});
    bed.apply_all([provider]).await?;

    // Nothing listens at the proxy's address, and only the name of the cloud's API is exempt from it.
    let proxy = fairlead_e2e::ReservedPort::on_loopback()?;
    let plan = async |exempt| {
        let mut plan = tokio::process::Command::new(fairlead_e2e::programs::built("fairlead")?);
        plan.arg("plan").env("KUBECONFIG", bed.plane.kubeconfig());
        plan.env("HTTP_PROXY", format!("http://{}", proxy.address())).env("NO_PROXY", exempt);
        anyhow::Ok(String::from_utf8(plan.output().await?.stdout)?)
    };
    assert!(plan("localhost").await?.contains("the cloud accepts the credentials"));
    assert!(plan("example.com").await?.contains("CloudUnavailable: GetCallerIdentity"));
    Ok(())
}
