//! Which instance a key stands for, and the seeds of the idempotency tokens for creating the next.
//!
//! A cloud answers a repeated token with what it made the first time. So a seed must stay the same while a create is
//! retried, and change once its resource is gone.

use fairlead_model::InstanceId;

#[derive(Default)]
pub struct Lineage {
    current: Option<InstanceId>,
    /// The last instance that was deleted, lost or given up.
    previous: Option<InstanceId>,
    /// The number of creates whose result is unknown. Their resources may have come and gone unseen.
    unconfirmed_creates: u32,
    /// The seed for regional groups and security groups.
    part_seed: Option<u64>,
}

impl Lineage {
    /// Returns the instance that was last seen or made.
    pub fn current(&self) -> Option<&InstanceId> {
        self.current.as_ref()
    }

    pub fn note_instance(&mut self, id: InstanceId) {
        self.current = Some(id);
    }

    /// The instance was deleted, lost or given up.
    pub fn note_end(&mut self, id: InstanceId) {
        (self.current, self.previous) = (None, Some(id));
    }

    pub fn note_unconfirmed_create(&mut self) {
        self.unconfirmed_creates += 1;
    }

    /// `founder` is the UID of the binding for which the instance would be made.
    pub fn instance_seed(&self, founder: &str) -> String {
        let previous = self.previous.as_ref().map_or("", InstanceId::as_str);
        format!("{founder} {previous} {}", self.unconfirmed_creates)
    }

    pub fn part_seed(&mut self) -> u64 {
        *self.part_seed.get_or_insert_with(|| fastrand::u64(..))
    }

    pub fn renew_part_seed(&mut self) {
        self.part_seed = None;
    }
}
