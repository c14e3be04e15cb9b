//! Changes to an instance's size and to how it is paid for.

use std::{collections::BTreeMap, time::Duration};

use fairlead_cloud_client::Action;
use fairlead_model::{CloudResult, Fault, Instance, InstanceId, Options, options::Part};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    Slb,
    api::{MODIFY_CHARGE_TYPE, MODIFY_INTERNET_SPEC, MODIFY_SPEC},
    options::{BANDWIDTH, CHARGE_TYPE, INSTANCE_CHARGE_TYPE, SPEC, TABLE},
    rules::{self, is},
};

/// A new way of billing takes effect at the next midnight, and no read shows it until then. So the
/// order is remembered, lest each resync place it again.
#[derive(Default)]
pub struct Pending(Mutex<BTreeMap<InstanceId, (Options, Instant)>>);

impl Pending {
    const LONGEST_WAIT: Duration = Duration::from_hours(24);

    /// Lays what was ordered over what was read.
    pub fn anticipate(&self, id: &InstanceId, read: &mut Options) {
        let mut orders = self.0.lock();
        orders.retain(|_, (_, placed)| placed.elapsed() < Self::LONGEST_WAIT);
        let Some((ordered, _)) = orders.get(id) else { return };
        if ordered.iter().all(|(name, value)| is(read, name, value)) {
            orders.remove(id);
        } else {
            read.extend(ordered.clone());
        }
    }

    /// An order that is not `deferred` matters only if it amends one that is.
    fn note(&self, id: &InstanceId, ordered: Options, deferred: bool) {
        let mut orders = self.0.lock();
        if deferred || orders.contains_key(id) {
            let mut all = orders.remove(id).map(|(earlier, _)| earlier).unwrap_or_default();
            all.extend(ordered);
            orders.insert(id.clone(), (all, Instant::now()));
        }
    }
}

/// A Service that names no instance-charge-type is valid, since its instance may be PayBySpec already. This is
/// where it turns out not to be.
pub(super) fn check_charge_type(action: Action, options: &Options) -> CloudResult<()> {
    if is(options, CHARGE_TYPE, "paybybandwidth") && !is(options, INSTANCE_CHARGE_TYPE, "PayBySpec") {
        let message = format!("{}: {}", TABLE.key(CHARGE_TYPE), rules::needs_pay_by_spec());
        return Err(action.error(Fault::Refused, "NotPayBySpec", message));
    }
    Ok(())
}

impl Slb {
    pub(super) async fn update_billing(&self, instance: &Instance, changes: &Options) -> CloudResult<()> {
        let changed = |name: &str| changes.contains_key(name);
        let by_use = is(changes, INSTANCE_CHARGE_TYPE, "PayByCLCU");
        let mut wanted = instance.options.clone();
        wanted.extend(changes.clone());
        if by_use {
            // It knows no other way to pay for traffic.
            wanted.insert(CHARGE_TYPE.into(), "paybytraffic".into());
        }
        let wanted = TABLE.with_defaults(Part::Instance, &wanted);
        let order = async |action: Action, names: &'static [&'static str]| {
            let mut ordered = wanted.clone();
            ordered.retain(|name, _| names.contains(&name.as_str()));
            let params = self.about(&instance.id).all(TABLE.fields(Part::Instance, &ordered));
            self.api.write(action, &params).await?;
            let deferred = changed(INSTANCE_CHARGE_TYPE) || changed(CHARGE_TYPE);
            self.pending_billing.note(&instance.id, ordered, deferred);
            Ok(())
        };
        if by_use {
            return order(MODIFY_CHARGE_TYPE, &[INSTANCE_CHARGE_TYPE, CHARGE_TYPE]).await;
        } else if changed(INSTANCE_CHARGE_TYPE) {
            order(MODIFY_CHARGE_TYPE, &[INSTANCE_CHARGE_TYPE, SPEC]).await?;
        } else if changed(SPEC) {
            order(MODIFY_SPEC, &[SPEC]).await?;
        }
        if changed(CHARGE_TYPE) || changed(BANDWIDTH) {
            check_charge_type(MODIFY_INTERNET_SPEC, &wanted)?;
            order(MODIFY_INTERNET_SPEC, &[CHARGE_TYPE, BANDWIDTH]).await?;
        }
        Ok(())
    }
}
