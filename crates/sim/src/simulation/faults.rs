//! The acts that harm the operator or its connections, whatever the history is about.

use std::{collections::BTreeMap, time::Duration};

use fairlead_emulator::{Fault, Quota};

use super::act::{Act, WatchFault};
use crate::{
    World,
    check::{Verdict, require},
};

/// Says whether the act is one of those, or a wait.
pub(super) async fn play(world: &World, act: &Act) -> bool {
    let World { cluster, emulator, .. } = world;
    match *act {
        Act::Wait(time) => world.wait(time).await,
        Act::Trap(trap) => world.set_trap(Some(trap)),
        Act::Stop => world.stop(),
        Act::Start => world.start_operator(),
        Act::CutOffLeader(time) => world.cut_off_leader(time),
        Act::LagSlices(lag) => world.lag_slices(lag),
        Act::Quota(quota, most) => {
            emulator.configure(|settings| settings.quota_overrides.extend([(quota, Some(most))]));
        }
        Act::CloudFault { ref effect, writes, skip, times } => {
            let fault = Fault::new(effect.clone()).skip(skip).times(times);
            emulator.inject(if writes { fault.writes() } else { fault.reads() });
        }
        Act::ApiFault { mishap, kind, writes, times } => {
            let fault = crate::ApiFault::new(mishap).on(kind).times(times);
            cluster.inject(if writes { fault.writes() } else { fault.reads() });
        }
        Act::Watch(kind, WatchFault::Lag(lag)) => cluster.lag_watches(kind, lag),
        Act::Watch(kind, WatchFault::Silence) => cluster.silence_watches(kind),
        Act::Watch(kind, WatchFault::Close) => cluster.close_watches(kind),
        Act::Watch(kind, WatchFault::Expire) => cluster.expire_watches(kind),
        _ => return false,
    }
    true
}

pub(super) fn end_all(world: &World, lasting_quotas: &BTreeMap<Quota, Option<usize>>) {
    world.set_trap(None);
    world.cut_off_leader(Duration::ZERO);
    world.lag_slices(Duration::ZERO);
    world.cluster.clear_faults();
    world.emulator.clear_faults();
    world.emulator.configure(|settings| settings.quota_overrides.clone_from(lasting_quotas));
    world.start_operator();
}

/// G1's second half: a fresh operator, which reads everything, finds nothing to write. One that is refused
/// something may ask again.
pub(super) async fn recheck(world: &World, expects_refusals: bool) -> Verdict {
    let before = world.bookmark();
    world.stop();
    world.start_operator();
    world.wait(Duration::from_mins(1)).await;
    let calls = world.calls_since(before);
    let writes = calls.iter().filter(|call| call.took_effect || (call.is_write && !expects_refusals));
    let writes: Vec<_> = writes.map(|call| &call.action).collect();
    require!(writes.is_empty(), Converges, "at rest, a restart led to {writes:?}");
    Ok(())
}
