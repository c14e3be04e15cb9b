//! The protections that an instance has by default.

use fairlead_cloud_client::Action;
use fairlead_model::{CloudResult, Fault, InstanceId, Options};

use super::{
    is,
    options::{DELETE_PROTECTION, MODIFICATION_PROTECTION},
    tags,
};

pub fn protection_reason(options: &Options) -> Option<&'static str> {
    is(options, MODIFICATION_PROTECTION, "ConsoleProtection").then_some(tags::PROTECTION_REASON)
}

/// For an instance with delete protection. `options` are the Service's, and tell whether that is ours.
pub fn may_lift_protection(delete: Action, id: &InstanceId, options: &Options) -> CloudResult<()> {
    if is(options, DELETE_PROTECTION, "off") {
        let what = "has a delete protection that the Service did not ask for; turn it off, or set fairlead.dev/deletion-policy to retain";
        return Err(delete.error(Fault::Protected, "DeleteProtectionIsOn", format!("instance {id} {what}")));
    }
    Ok(())
}
