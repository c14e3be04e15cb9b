//! Writes that the cloud accepts, and then does not carry out.

use std::time::Duration;

use fairlead_emulator::JobEnd;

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
