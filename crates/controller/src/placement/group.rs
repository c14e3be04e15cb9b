//! A share group's instances, and which of them takes a newcomer. All of this is pure.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use fairlead_api::{AutoPort, QuotaLimits, Room};
use fairlead_model::{Digest, Ordinal, Port, PortRange, Problem, Reason, Transport, some_of};

use super::member::{Member, Progress};
use crate::cluster::ShareGroupKey;

/// While a quota is unknown, this many newcomers at a time try an instance, or a quarter as many as it has
/// listeners. Those that it refuses must be placed again, so they should be few.
const TRIALS_AT_ONCE: usize = 8;

#[derive(Clone)]
pub struct Rules {
    pub group: ShareGroupKey,
    pub max_instances: u16,
    pub stated: QuotaLimits,
    pub ports_clash_by_number: bool,
}

#[derive(Clone)]
pub struct Need {
    /// Those that the Service lists.
    pub listeners: Vec<Port>,
    pub backends: usize,
    pub ports: Ports,
    /// For a member that has added a port: the place that it has.
    pub keeps: Option<Place>,
}

#[derive(Clone, Copy)]
pub enum Ports {
    Fixed,
    /// The search for free ports starts where `seed` says. So even after a restart, when it is no longer known
    /// which ports were just freed, those are unlikely to be given out.
    Auto {
        range: PortRange,
        seed: Digest,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Place {
    pub ordinal: Ordinal,
    pub auto_ports: Vec<AutoPort>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The next instance is being tried by as many as may.
    QuotaUnknown,
    /// The group has all its instances, and each is at one of these limits.
    Full(BTreeSet<Limit>),
    /// No further instance would help.
    Beyond(Limit),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Limit {
    Listeners(usize),
    Backends(usize),
    Port(Port),
    AutoPorts(u16, u16),
}

pub struct Group<'a> {
    rules: &'a Rules,
    instances: BTreeMap<Ordinal, Instance>,
    freed: Arc<Vec<(Ordinal, u16)>>,
    /// The most that the cloud has let any instance have before it refused more.
    shown: Room,
    /// The most that any instance has for members that are ready.
    proven: Size,
}

#[derive(Clone, Copy, Default)]
struct Size {
    listeners: usize,
    backends: usize,
}

#[derive(Default)]
struct Instance {
    ports: Vec<Port>,
    other_listeners: Vec<PortRange>,
    backends: usize,
    ready: Size,
    pending: usize,
    stalled: usize,
    /// The ports of each newcomer that the cloud refused at a quota.
    over_quota: Vec<Vec<Port>>,
    has_an_address: bool,
}

impl Need {
    pub fn ports_at(&self, place: &Place) -> Vec<Port> {
        let public = |port: &Port| match place.auto_ports.iter().find(|it| it.service_port == port.number) {
            Some(picked) => Port { number: picked.port, last: picked.port, ..*port },
            None => *port,
        };
        self.listeners.iter().map(public).collect()
    }
}

impl<'a> Group<'a> {
    pub fn new(rules: &'a Rules, freed: Arc<Vec<(Ordinal, u16)>>) -> Self {
        Self { rules, instances: BTreeMap::new(), freed, shown: Room::default(), proven: Size::default() }
    }

    pub fn add(&mut self, member: &Member) {
        let instance = self.instances.entry(member.ordinal).or_default();
        instance.ports.extend(&member.ports);
        instance.backends += member.backends;
        instance.has_an_address |= matches!(member.progress, Progress::Published | Progress::Ready);
        match member.progress {
            Progress::Pending => instance.pending += 1,
            Progress::OverQuota => instance.over_quota.push(member.ports.clone()),
            Progress::Stalled => instance.stalled += 1,
            Progress::Leaving | Progress::Published => {}
            Progress::Ready => {
                instance.ready.listeners += member.ports.len();
                instance.ready.backends += member.backends;
                self.proven.listeners = self.proven.listeners.max(instance.ready.listeners);
                self.proven.backends = self.proven.backends.max(instance.ready.backends);
            }
        }
    }

    pub fn learn(&mut self, ordinal: Ordinal, room: &Room) {
        self.shown.listener_quota = self.shown.listener_quota.max(room.listener_quota);
        self.shown.backend_quota = self.shown.backend_quota.max(room.backend_quota);
        if !room.other_listeners.is_empty() {
            self.instances.entry(ordinal).or_default().other_listeners.clone_from(&room.other_listeners);
        }
    }

    /// The first instance that has the ports free and room for the Service, or else a new one.
    pub fn find(&self, need: &Need) -> Result<Place, Refusal> {
        let empty = Instance::default();
        if let Some(kept) = &need.keeps {
            let instance = self.instances.get(&kept.ordinal).unwrap_or(&empty);
            return self.pick_ports(need, kept.clone(), instance).map_err(Refusal::Beyond);
        }
        self.offer(need, Ordinal::default(), &empty).map_err(Refusal::Beyond)?;

        // An instance that has no address yet may never get one, as when the account has too many.
        let allowed = self.instances.range(..Ordinal(self.rules.max_instances));
        let mut candidates: Vec<_> = allowed.map(|(ordinal, instance)| (*ordinal, instance)).collect();
        candidates.sort_by_key(|(_, instance)| !instance.has_an_address);
        let unused = (0..self.rules.max_instances).map(Ordinal).find(|it| !self.instances.contains_key(it));
        candidates.extend(unused.map(|ordinal| (ordinal, &empty)));

        let mut limits = BTreeSet::new();
        for (ordinal, instance) in candidates {
            match self.offer(need, ordinal, instance) {
                Ok(_) if !self.is_sure_to_fit(need, instance) && !instance.takes_another_trial() => {
                    return Err(Refusal::QuotaUnknown);
                }
                Ok(place) => return Ok(place),
                Err(limit) => limits.insert(limit),
            };
        }
        Err(Refusal::Full(limits))
    }

    /// For a newcomer that the cloud refused at `place`. Each case in which it leaves is one in which the next
    /// choice will be another, so that it does not go round in circles.
    pub fn should_leave(&self, need: &Need, place: &Place) -> bool {
        let empty = Instance::default();
        let instance = self.instances.get(&place.ordinal).unwrap_or(&empty);
        let ports = need.ports_at(place);
        let fits = self.check_room(need, instance).and_then(|()| self.check_ports(&ports, instance));
        match (fits, self.find(need)) {
            // The account may have no further instance to give, and a member of another has left since.
            (Ok(()), Ok(other)) => {
                !instance.has_an_address
                    && self.instances.get(&other.ordinal).is_some_and(|it| it.has_an_address)
            }
            (Ok(()), Err(_)) => false,
            // If nobody stayed on the instance, the quota that it has shown would be forgotten.
            (Err(_), Ok(_)) if instance.pending + instance.stalled > 0 || instance.ports.is_empty() => true,
            (Err(_), _) => instance.has_an_address || instance.has_a_smaller_refused_newcomer(&ports),
        }
    }

    fn offer(&self, need: &Need, ordinal: Ordinal, instance: &Instance) -> Result<Place, Limit> {
        self.check_room(need, instance)?;
        self.pick_ports(need, Place { ordinal, auto_ports: Vec::new() }, instance)
    }

    fn listener_quota(&self) -> Option<usize> {
        quota(self.rules.stated.listeners_per_instance, self.shown.listener_quota, self.proven.listeners)
    }

    fn backend_quota(&self) -> Option<usize> {
        quota(self.rules.stated.backends_per_instance, self.shown.backend_quota, self.proven.backends)
    }

    fn check_room(&self, need: &Need, instance: &Instance) -> Result<(), Limit> {
        let size = instance.size_with(need);
        if let Some(most) = self.listener_quota().filter(|most| size.listeners > *most) {
            return Err(Limit::Listeners(most));
        }
        // With more backends than any instance takes, a Service is served by some of them, on an instance of
        // its own.
        let too_many = self.backend_quota().filter(|most| size.backends > *most && instance.backends > 0);
        too_many.map_or(Ok(()), |most| Err(Limit::Backends(most)))
    }

    fn is_sure_to_fit(&self, need: &Need, instance: &Instance) -> bool {
        let size = instance.size_with(need);
        size.listeners <= self.listener_quota().unwrap_or(self.proven.listeners)
            && size.backends <= self.backend_quota().unwrap_or(self.proven.backends)
    }

    fn check_ports(&self, ports: &[Port], instance: &Instance) -> Result<(), Limit> {
        let is_taken = |port: &&Port| {
            let clashes = |other: Port| {
                other.overlaps(**port)
                    || (self.rules.ports_clash_by_number && other.shares_a_number_with(**port))
            };
            instance.ports.iter().copied().any(clashes)
                || instance.other_listeners().any(|other| other.shares_a_number_with(**port))
        };
        ports.iter().find(is_taken).map_or(Ok(()), |port| Err(Limit::Port(*port)))
    }

    /// Adds to `place` the ports that it lacks. A TCP and a UDP port of one number stay a pair.
    fn pick_ports(&self, need: &Need, mut place: Place, instance: &Instance) -> Result<Place, Limit> {
        let Ports::Auto { range, seed } = need.ports else {
            return self.check_ports(&need.listeners, instance).map(|()| place);
        };
        let kept: Vec<_> = place.auto_ports.iter().map(|it| it.port).collect();
        let taken: Vec<_> = instance.ports.iter().copied().chain(instance.other_listeners()).collect();
        let is_free = |number: &u16| {
            !kept.contains(number) && taken.iter().all(|port| !(port.number..=port.last).contains(number))
        };
        let ordinal = place.ordinal;
        let freed = self.freed.iter().filter(|(on, number)| *on == ordinal && range.contains(*number));
        let freed: Vec<_> = freed.map(|(_, number)| *number).collect();
        let start = range.first + seed.below(range.last - range.first + 1);
        let unused = (start..=range.last).chain(range.first..start).filter(|number| !freed.contains(number));
        // A member that replaces a port can have its old number back if there is no other.
        let is_listed = |it: &&AutoPort| need.listeners.iter().any(|port| port.number == it.service_port);
        let own: Vec<_> = place.auto_ports.iter().filter(|it| !is_listed(it)).map(|it| it.port).collect();
        let mut free = unused.chain(freed.iter().copied()).filter(is_free).chain(own);
        for listener in &need.listeners {
            if place.auto_ports.iter().all(|it| it.service_port != listener.number) {
                let port = free.next().ok_or(Limit::AutoPorts(range.first, range.last))?;
                place.auto_ports.push(AutoPort { service_port: listener.number, port });
            }
        }
        Ok(place)
    }
}

/// An instance that has more than the cloud once allowed shows that the quota has been raised.
fn quota(stated: Option<u16>, shown: Option<u16>, proven: usize) -> Option<usize> {
    stated.map(usize::from).or(shown.map(|shown| proven.max(shown.into())))
}

impl Instance {
    /// These count only while a member serves there. Otherwise a newcomer that left because of them would take
    /// the knowledge along, and be placed there again.
    fn other_listeners(&self) -> impl Iterator<Item = Port> {
        let known = if self.has_an_address { &self.other_listeners[..] } else { &[] };
        known.iter().map(|range| Port { number: range.first, transport: Transport::Tcp, last: range.last })
    }

    fn size_with(&self, need: &Need) -> Size {
        Size {
            listeners: self.ports.len() + self.other_listeners().count() + need.listeners.len(),
            backends: self.backends + need.backends,
        }
    }

    /// Two new Services can use up the listener quota between them, so that neither gets all its ports. One must leave.
    /// The one with the fewest ports stays, since it is the likeliest to fit. The lowest port settles a tie.
    fn has_a_smaller_refused_newcomer(&self, ports: &[Port]) -> bool {
        let rank = |ports: &[Port]| (ports.len(), ports.iter().min().copied());
        self.over_quota.iter().any(|theirs| rank(theirs) < rank(ports))
    }

    fn takes_another_trial(&self) -> bool {
        // With no address, the quota may be the account's, and then the others would fare no better.
        let trials = self.pending + if self.has_an_address { 0 } else { self.over_quota.len() };
        trials < TRIALS_AT_ONCE.max(self.ready.listeners / 4)
    }
}

impl Refusal {
    pub fn problem(&self, rules: &Rules) -> Problem {
        let (group, most) = (&rules.group.name, rules.max_instances);
        match self {
            Self::QuotaUnknown => Reason::Provisioning
                .because(format!("waiting until the cloud has shown how much room share group {group} has")),
            Self::Full(limits) => Reason::ShareGroupFull.because(format!(
                "share group {group} has its maxInstances of {most}, and on each {}",
                some_of(limits.iter().map(|limit| limit.wording()))
            )),
            Self::Beyond(limit) => Reason::ShareGroupFull.because(format!(
                "share group {group} cannot take all the Service's ports on one instance: {}",
                limit.wording()
            )),
        }
    }
}

impl Limit {
    fn wording(self) -> String {
        match self {
            Self::Listeners(most) => format!("the quota of {most} listeners leaves no room"),
            Self::Backends(most) => format!("the quota of {most} backends leaves no room"),
            Self::Port(port) => format!("port {port} is taken"),
            Self::AutoPorts(first, last) => format!("too few of the autoPorts {first}-{last} are free"),
        }
    }
}
