//! Which BLB a Service may use: one test for each combination of annotation, BLB and tags.

use fairlead_emulator::Vpc;
use fairlead_sim::{Json, VENDOR_CLUSTER_ID, World};
use serde_json::json;

use super::{
    CREATED, ID, NODES, RESOURCE_NAME, annotation, assert_at_rest, blb, console, delete, eip, own,
    personal_tags, tagged_blb, with_web, world,
};

const OTHER_UID: &str = "0f0e0d0c-0b0a-4908-8706-050403020100";

/// A world whose operator has not seen `web` yet, so that tags can name its UID.
fn with_unseen_web() -> World {
    let world = world();
    world.stop();
    world.apply(world.service("web").tcp(80));
    world
}

/// Even with every grant and a take-over, nothing is written, before or after the Service is deleted.
async fn assert_refused(world: &World, id: &str, reason: &str, words: &[&str]) {
    let before = world.bookmark();
    world.edit_provider(json!({"reuse": [{"namespaceSelector": {}, "instanceIds": [id]}]}));
    world.apply(world.service("web").tcp(80).annotate(ID, id).portable("take-over", "true"));
    world.restart().await;
    world.ready("web").assert(reason, words);
    assert!(world.addresses("web").is_empty());
    delete(world, "web").await;
    world.assert_no_writes_since(before);
}

#[tokio::test(start_paused = true)]
async fn row_1_a_blb_that_was_made_for_the_service_is_found_without_the_annotation() {
    let world = with_unseen_web();
    let own = own(&world, "web");
    let id = tagged_blb(&world, &[(CREATED, &own), (RESOURCE_NAME, &own)]);
    world.restart().await;
    world.ready("web").assert("VendorControlled", &[&id, "take-over"]);
    assert_eq!(world.snapshot().instances.len(), 1);

    world.annotate("web", "fairlead.dev/take-over", "true");
    world.settle().await;
    world.assert_ready("web");
    assert_eq!((&world.instance("web").id, &annotation(&world, "web", ID)), (&id, &id));
    delete(&world, "web").await;
    world.assert_cloud_is_empty();
}

#[tokio::test(start_paused = true)]
async fn row_1_a_lost_annotation_is_restored() {
    let world = with_web().await;
    let (id, before) = (world.instance("web").id, world.bookmark());
    world.unannotate("web", ID);
    world.settle().await;
    world.assert_ready("web");
    assert_eq!(annotation(&world, "web", ID), id);
    world.assert_no_writes_since(before);
}

#[tokio::test(start_paused = true)]
async fn the_id_of_a_vanished_blb_is_not_taken_for_an_edit_once_the_binding_is_lost() {
    let world = with_web().await;
    world.console().delete_instance(&world.instance("web").id).unwrap();
    world.resync().await;
    assert_eq!(annotation(&world, "web", ID), "");

    world.stop();
    world.lose_binding("web");
    world.annotate("web", "fairlead.dev/recreate-if-lost", "true");
    world.restart().await;
    world.assert_ready("web");
    assert_eq!(annotation(&world, "web", ID), world.instance("web").id);
}

#[tokio::test(start_paused = true)]
async fn row_2_a_new_blb_gets_both_tags_and_the_service_its_id() {
    let world = with_web().await;
    let (instance, own) = (world.instance("web"), own(&world, "web"));
    assert_eq!((&instance.tags[CREATED], &instance.tags[RESOURCE_NAME]), (&own, &own));
    assert_eq!(annotation(&world, "web", ID), instance.id);
    assert_at_rest(&world).await;
    world.assert_ready("web");

    delete(&world, "web").await;
    world.assert_cloud_is_empty();
    assert_eq!(personal_tags(&world), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn row_3_a_missing_blb_is_not_replaced() {
    assert_refused(&world(), "lb-0d29a3f6", "InstanceNotFound", &["lb-0d29a3f6"]).await;
}

#[tokio::test(start_paused = true)]
async fn row_3_a_classic_blb_is_refused() {
    let world = world();
    let classic = console(&world, "CreateBlb", "vpcId=vpc-blb subnetId=sbn-blb");
    assert_refused(&world, classic["blbId"].text(), "ReuseRefused", &["classic"]).await;
}

#[tokio::test(start_paused = true)]
async fn row_4_a_blb_in_another_vpc_is_refused_whatever_its_tags() {
    for made_for_it in [false, true] {
        let world = with_unseen_web();
        world.emulator.add_vpc(Vpc::new("vpc-far", "bj").with_subnet("sbn-far"));
        let tags = format!("tags.1.tagKey={CREATED} tags.1.tagValue={}", own(&world, "web"));
        let params = format!("vpcId=vpc-far subnetId=sbn-far {}", if made_for_it { &tags } else { "" });
        let far = console(&world, "CreateLoadBalancer", &params);
        assert_refused(&world, far["blbId"].text(), "ReuseRefused", &["vpc-far", "vpc-blb"]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn row_5_a_blb_that_was_made_for_the_service_goes_with_it_unless_reserved() {
    for (reserve, left) in [("false", 0), ("true", 1)] {
        let world = with_unseen_web();
        let id = tagged_blb(&world, &[(CREATED, &own(&world, "web"))]);
        let web = world.service("web").tcp(80).annotate(ID, &id);
        world.apply(web.vendor("reserve-lb", reserve).portable("take-over", "true"));
        world.apply(world.service("api").tcp(443).annotate(ID, &id));
        world.restart().await;
        world.assert_ready("web");
        assert_eq!(world.instance("web").id, id);
        world.ready("api").assert("ReuseRefused", &[&id]);

        delete(&world, "api").await;
        delete(&world, "web").await;
        assert_eq!(world.snapshot().instances.len(), left);
    }
}

#[tokio::test(start_paused = true)]
async fn row_6_a_blb_that_cce_made_for_another_is_refused() {
    for cluster in [VENDOR_CLUSTER_ID, "cce-elsewhere"] {
        let world = world();
        let creator = format!("{cluster}/Service/UID/{OTHER_UID}");
        let id = tagged_blb(&world, &[(CREATED, &creator), (RESOURCE_NAME, VENDOR_CLUSTER_ID)]);
        assert_refused(&world, &id, "ReuseRefused", &["a controller made it"]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn row_7_a_free_blb_is_claimed_before_anything_is_made_on_it() {
    let world = world();
    let id = tagged_blb(&world, &[("team", "shop")]);
    let (found, before) = (blb(&world, &id), world.bookmark());
    world.apply(world.service("web").tcp(80).annotate(ID, &id));
    world.settle().await;
    world.assert_ready("web");
    assert_eq!(world.addresses("web"), [found.private_address.unwrap()]);
    assert_eq!(json!(blb(&world, &id).tags), json!({"team": "shop", RESOURCE_NAME: VENDOR_CLUSTER_ID}));
    assert_eq!(world.writes_since(before)[..2], ["CreateTags", "CreateAssociationsByTag"]);
    assert_at_rest(&world).await;

    delete(&world, "web").await;
    assert_eq!(blb(&world, &id), found);
}

#[tokio::test(start_paused = true)]
async fn row_8_the_services_of_one_cluster_share_a_blb() {
    let world = world();
    let id = tagged_blb(&world, &[(RESOURCE_NAME, VENDOR_CLUSTER_ID)]);
    world.console().create_listener(&id, 6443).unwrap();
    world.apply(world.service("api").tcp(443).annotate(ID, &id));
    world.settle().await;
    let with_api = blb(&world, &id);
    world.apply(world.service("web").tcp(80).udp(53).annotate(ID, &id));
    world.settle().await;
    world.assert_ready("api");
    world.assert_ready("web");
    assert_eq!((blb(&world, &id).listeners.len(), blb(&world, &id).groups.len()), (4, 3));

    delete(&world, "web").await;
    assert_eq!(blb(&world, &id), with_api);
    assert_eq!(with_api.tags[RESOURCE_NAME], VENDOR_CLUSTER_ID);
}

#[tokio::test(start_paused = true)]
async fn row_9_a_claim_in_the_old_form_keeps_working_and_stays() {
    let world = with_unseen_web();
    let id = tagged_blb(&world, &[(RESOURCE_NAME, &own(&world, "web"))]);
    let found = blb(&world, &id);
    world.annotate("web", ID, &id);
    world.restart().await;
    world.assert_ready("web");
    assert_eq!(blb(&world, &id).tags, found.tags);
    delete(&world, "web").await;
    assert_eq!(blb(&world, &id), found);
}

#[tokio::test(start_paused = true)]
async fn row_10_another_services_claim_in_the_old_form_allows_no_sharing() {
    let world = world();
    let id = tagged_blb(&world, &[(RESOURCE_NAME, &format!("{VENDOR_CLUSTER_ID}/Service/UID/{OTHER_UID}"))]);
    assert_refused(&world, &id, "ReuseRefused", &["another Service"]).await;
}

#[tokio::test(start_paused = true)]
async fn row_11_another_clusters_blb_is_refused() {
    for user in ["cce-elsewhere", &format!("cce-elsewhere/Service/UID/{OTHER_UID}")] {
        let world = world();
        let id = tagged_blb(&world, &[(RESOURCE_NAME, user)]);
        assert_refused(&world, &id, "ReuseRefused", &[user, "another cluster"]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_port_number_has_one_holder_whatever_the_protocol() {
    let world = world();
    let id = tagged_blb(&world, &[]);
    world.console().create_listener(&id, 6443).unwrap();
    world.apply(world.service("first").tcp(53).annotate(ID, &id));
    world.settle().await;
    let before = world.bookmark();
    world.apply(world.service("second").udp(53).annotate(ID, &id));
    world.apply(world.service("third").udp(6443).annotate(ID, &id));
    world.settle().await;
    world.ready("second").assert("PortConflict", &["53", "default/first"]);
    world.ready("third").assert("PortConflict", &["6443"]);
    world.assert_no_writes_since(before);

    delete(&world, "first").await;
    world.assert_ready("second");
}

#[tokio::test(start_paused = true)]
async fn a_users_http_listener_holds_its_port() {
    let world = world();
    let id = tagged_blb(&world, &[]);
    console(&world, "CreateAppHTTPListener", &format!("blbId={id} listenerPort=80 scheduler=RoundRobin"));
    assert_refused(&world, &id, "PortConflict", &["80"]).await;
}

#[tokio::test(start_paused = true)]
async fn the_eip_of_a_reused_blb_is_shown_and_left_alone() {
    let world = world();
    let (id, ip) = (tagged_blb(&world, &[]), eip(&world, ""));
    console(&world, "BindEip", &format!("eip={ip} instanceType=BLB instanceId={id}"));
    world.settle().await;
    let found = world.snapshot();
    world.apply(world.service("web").tcp(80).annotate(ID, &id));
    world.settle().await;
    assert_eq!(world.addresses("web")[0].to_string(), ip);
    delete(&world, "web").await;
    assert_eq!(world.snapshot(), found);
}

#[tokio::test(start_paused = true)]
async fn the_vendors_example_works() {
    let world = world();
    let id = tagged_blb(&world, &[]);
    world.apply_yaml(&format!(
        r#"
apiVersion: v1
kind: Service
metadata:
  name: service-example
  annotations:
    prometheus.io/scrape: "true"
    service.beta.kubernetes.io/cce-load-balancer-id: {id}
spec:
  selector:
    app: service-example
  type: LoadBalancer
  externalTrafficPolicy: Cluster
  sessionAffinity: None
  ports:
  - name: nginx
    protocol: TCP
    port: 80
    targetPort: 80
"#
    ));
    world.set_pods("service-example", ["node-1"]);
    world.settle().await;
    world.assert_ready("service-example");
    assert_eq!(world.instance("service-example").id, id);
    assert_eq!(world.backends("service-example", 80), NODES);
    let events = world.events("service-example");
    assert!(events.iter().all(|event| event.ok), "{events:?}");
}
