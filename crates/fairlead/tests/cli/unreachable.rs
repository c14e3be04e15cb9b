use std::{
    io::{BufRead, BufReader},
    net::TcpListener,
};

use serde_json::{Value, json};

use crate::{Outcome, command, run};

fn plan_on(cluster: &Value) -> Outcome {
    let config = json!({
        "current-context": "it",
        "contexts": [{"name": "it", "context": {"cluster": "it"}}],
        "clusters": [{"name": "it", "cluster": cluster}],
    });
    let file = tempfile::NamedTempFile::new().expect("there is a temporary folder");
    std::fs::write(&file, config.to_string()).expect("it has room");
    run(command(&["plan"]).env_clear().env("KUBECONFIG", file.path()))
}

#[test]
fn a_cluster_that_never_answers_is_an_error() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let outcome = plan_on(&json!({"server": format!("http://{}", silent.local_addr().unwrap())}));
    assert_eq!(outcome.code, 1);
    assert_eq!(outcome.err, "fairlead: cannot read the cluster: the API server did not answer in time\n");
}

#[test]
fn a_cluster_is_reached_through_the_users_proxy() {
    let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
    let cluster = json!({"server": "http://127.0.0.1:1", "proxy-url": format!("http://{}", proxy.local_addr().unwrap())});
    let request = std::thread::spawn(move || BufReader::new(proxy.accept().unwrap().0).lines().next());
    let outcome = plan_on(&cluster);
    assert!(outcome.err.starts_with("fairlead: cannot read the cluster"), "{}", outcome.err);
    assert_eq!(request.join().unwrap().unwrap().unwrap(), "CONNECT 127.0.0.1:1 HTTP/1.1");
}
