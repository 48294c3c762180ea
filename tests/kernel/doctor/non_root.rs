//! `privileges`, for a user other than root on a legacy host whose lock file has mode 0600.

use super::*;

fn node_with_roots_lock() {
    healthy_node(Legacy);
    assert_eq!(run("stat -c '%u %a' /run/xtables.lock"), "0 600\n");
}

#[test]
#[ignore = "needs root, for a second user"]
fn the_fix_for_an_unreadable_lock_admits_only_that_group() {
    sandbox(|| {
        node_with_roots_lock();
        let add_chain = format!("{NOBODY_WITH_CAPS} iptables -N MINE");
        sh(&add_chain).assert().failure();
        let found = finds_with(NOBODY_WITH_CAPS, "privileges", "fail");
        assert!(!found.fix.contains("Mount"), "{}", found.fix);

        run(&found.fix);
        run(&add_chain);
        finds_with(NOBODY_WITH_CAPS, "privileges", "ok");
        let stranger = "setpriv --reuid=1 --regid=1 --clear-groups";
        sh(&format!("{stranger} cat /run/xtables.lock")).assert().code(1);
    });
}

#[test]
#[ignore = "needs root, for a second user"]
fn dac_override_opens_the_lock() {
    sandbox(|| {
        node_with_roots_lock();
        let user = NOBODY_WITH_CAPS.replace("+net_raw", "+net_raw,+dac_override");
        run(&format!("{user} iptables -N MINE"));
        finds_with(&user, "privileges", "ok");
    });
}
