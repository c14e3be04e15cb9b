//! Writes that the cloud accepts, and then does not carry out.

use std::time::Duration;

use fairlead_emulator::JobEnd;
use fairlead_sim::{Harm, Moment, Trap};

use super::{web, world};

#[tokio::test(start_paused = true)]
async fn a_job_that_fails_or_never_ends_is_reported_and_tried_again() {
    for action in ["CreateServerGroup", "AddServersToServerGroup", "CreateListener"] {
        for end in [JobEnd::Fails, JobEnd::Never] {
            let world = world();
            world.emulator.configure(|settings| settings.doomed_jobs = [(action.to_owned(), end)].into());
            world.apply(web(&world, &[]).tcp(80));
            world.wait(Duration::from_mins(20)).await;
            let ready = world.ready("web");
            assert!(
                ready.reason != "Ready" && ready.message.contains(action),
                "{action}, {end:?}: {ready:?}"
            );

            world.emulator.configure(|settings| settings.doomed_jobs.clear());
            world.settle().await;
            world.assert_ready("web");
            assert_eq!(world.backends("web", 80).len(), 3);
            assert_eq!(world.snapshot().loose_groups, []);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_group_whose_job_is_slow_goes_with_a_service_that_is_deleted_after_a_crash() {
    for skip in 0..24 {
        let world = world();
        world.settle().await;
        let slow = Duration::from_secs(12);
        world.emulator.configure(|settings| (settings.busy, settings.settle) = (slow, slow));
        world.set_trap(Some(Trap { skip, moment: Moment::AfterEffect, harm: Harm::Crash }));
        world.apply(web(&world, &[]).tcp(80));
        while world.traps_sprung() == 0 {
            world.wait(Duration::from_millis(100)).await;
        }
        world.delete("web");
        world.settle().await;

        assert!(!world.exists("web"));
        world.assert_cloud_is_empty();
    }
}
