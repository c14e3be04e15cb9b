use crate::fairlead;

#[test]
fn a_key_is_explained_in_any_spelling() {
    let expected = "\
fairlead.dev/exposure (portable)
  Whether the address is on the internet.
  Values      public, private
  Default     public
  Applies to  the Service
  An edit     is applied on alibaba-nlb; elsewhere it is reported, and not applied
  Removal     keeps the value
";
    for key in ["fairlead.dev/exposure", "exposure"] {
        assert_eq!(fairlead(&["explain", key], "").out, expected);
    }
    let explain = |key| fairlead(&["explain", "--type=alibaba-slb", key], "").out;
    assert!(explain("scheduler").contains("wrr"));
    for key in
        ["service.beta.kubernetes.io/alicloud-loadbalancer-scheduler", "80.port.fairlead.dev/scheduler"]
    {
        assert_eq!(explain(key), explain("scheduler"));
    }
    assert!(
        fairlead(&["explain", "reserve-lb"], "").out.contains("cce-load-balancer-reserve-lb (baidu-blb)")
    );
}

#[test]
fn a_miss_names_the_nearest_key() {
    let miss = fairlead(&["explain", "share-gruop"], "");
    assert_eq!(miss.code, 1);
    assert!(miss.err.ends_with("the nearest is fairlead.dev/share-group\n"), "{}", miss.err);
    let unrelated = fairlead(&["explain", "quux-wobble"], "").err;
    assert!(unrelated.ends_with("`fairlead explain` lists them\n"), "{unrelated}");
}

#[test]
fn no_key_lists_those_of_every_type() {
    let listing = fairlead(&["explain"], "").out;
    let headings: Vec<_> = listing.lines().filter(|line| line.starts_with(char::is_alphabetic)).collect();
    assert_eq!(headings.len(), fairlead::DRIVERS.len() + 1);
    assert!(listing.contains("\n  fairlead.dev/paused\n"));
}

#[test]
fn a_part_of_a_key_and_a_reason_are_explained_too() {
    assert!(fairlead(&["explain", "--type=baidu-blb", "health"], "").out.contains("health-check-string"));
    assert!(fairlead(&["explain", "PortConflict"], "").out.contains("Another holds the port"));
}
