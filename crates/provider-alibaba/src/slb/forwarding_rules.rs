//! The forwarding rules of HTTP and HTTPS listeners. Only users make them, and they may lead to a Service's backends.

use fairlead_model::{CloudResult, Fault, InstanceId, Listener};
use futures::future::try_join_all;

use super::{Slb, api::DESCRIBE_RULES, wire};

impl Slb {
    /// Fills in each listener's `rule_groups`, at one call for each HTTP or HTTPS listener.
    pub(super) async fn read_forwarding_rules(
        &self,
        instance: &InstanceId,
        listeners: &mut [Listener],
    ) -> CloudResult<()> {
        let read = async |listener: &mut Listener| {
            match self.api.call::<wire::Rules>(DESCRIBE_RULES, &self.about_listener(instance, listener)).await
            {
                Ok(reply) => {
                    listener.rule_groups = reply.rules.into_iter().filter_map(|rule| rule.group).collect();
                }
                // Backends must follow their pods even if the account's policy lacks this action.
                Err(error) if error.fault == Fault::Refused => {
                    tracing::warn!(%error, "cannot read forwarding rules");
                }
                Err(error) => return Err(error.of_a_listed_part()),
            }
            Ok(())
        };
        try_join_all(listeners.iter_mut().filter(|listener| listener.protocol.is_l7()).map(read))
            .await
            .map(drop)
    }
}
