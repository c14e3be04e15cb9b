//! A Service as one provider reads it: its options under that provider's policy, and any trace of the vendor's controller.

use std::cell::OnceCell;

use fairlead_api::{
    Assignment, LoadBalancerProvider, MovePhase, Stage,
    names::{self, yurt},
};
use fairlead_model::{
    Annotations, Capabilities, Complaint, Exposure, Policy, Problem, Reading, Reason, ServiceFacts,
    creation_defaults, default_to_exposure, options::Role, read,
};
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;

use super::{
    surroundings::Surroundings,
    target::{Standing, Target},
};
use crate::{
    PoolMode, clients,
    cluster::{ServiceView, annotated_ranges, service_facts},
    conditions::{self, LONGEST_MESSAGE, shortened},
    placement::Answer,
    policy,
};

/// The Service as one provider reads it for one target.
pub(super) struct View<'a> {
    pub service: &'a Service,
    pub around: &'a Surroundings,
    pub target: &'a Target,
    pub provider: &'a LoadBalancerProvider,
    pub capabilities: &'static Capabilities,
    pub creation_defaults: Annotations,
    pub reading: Reading,
    pub asks_for_its_release: bool,
    /// What the share group said when it was asked for a place.
    pub answer: OnceCell<Answer>,
}

impl<'a> View<'a> {
    pub fn new(
        service: &'a Service,
        around: &'a Surroundings,
        target: &'a Target,
        provider: Option<&str>,
    ) -> Result<Self, Problem> {
        let name = provider.unwrap_or_default();
        let missing = || Reason::NoProvider.because(format!("there is no LoadBalancerProvider {name:?}"));
        let provider = around.provider(name).ok_or_else(missing)?;
        let driver = clients::driver(around.drivers, &provider.spec);
        let capabilities = driver
            .map_err(|error| Reason::ProviderNotReady.because(format!("provider {name}: {error}")))?
            .capabilities;
        let tables: Vec<_> = around.drivers.iter().map(|driver| driver.capabilities.table).collect();
        let current = |annotations| {
            creation_defaults(&capabilities.table, &tables, &provider.spec.defaults, annotations)
        };
        let none = Policy::default();
        let are_fixed =
            target.may_have_an_instance() || target.is_arriving() || target.retained_instance.is_some();
        let creation_defaults = match target.assignment.as_ref().or(target.found.as_ref()) {
            // Release 0.1.0 recorded no creation defaults, and ignored other vendors' annotations when it
            // created an instance. So work them out without the Service's annotations.
            Some(assignment) if are_fixed => {
                assignment.creation_defaults.clone().unwrap_or_else(|| current(none.defaults))
            }
            _ if target.stays_private => {
                let mut defaults = current(service.annotations());
                default_to_exposure(&capabilities.table, &mut defaults, Exposure::Private);
                defaults
            }
            _ => current(service.annotations()),
        };
        let policy = Policy {
            defaults: &provider.spec.defaults,
            creation_defaults: Some(&creation_defaults),
            enforce: &provider.spec.enforce,
            other_vendors: &tables,
            spans_clouds: service.class() == Some(names::POOLS_CLASS),
            pool: target.pool.as_deref(),
            pool_annotations: target
                .node_pool
                .as_ref()
                .map_or(none.pool_annotations, |pool| &pool.annotations),
            overrides: target.overrides.as_ref().map_or(none.overrides, |it| &it.annotations),
        };
        let mut facts = service_facts(service);
        if let Some(ranges) = annotated_ranges(policy.overrides) {
            facts.source_ranges = ranges;
        }
        let is_moving = target.standing != Standing::Alone;
        if is_moving || (!target.move_number.is_none() && target.assignment.is_some()) {
            drop_noted_ids(&mut facts, service, around, capabilities);
        }
        let mut reading = read(capabilities, &facts, policy);
        if reading.spec.release
            && target.assignment.is_some()
            && !target.is_unused()
            && !around.releases_everything
            && let Some(refusal) = policy::forbidden_release(&capabilities.table, &provider.spec)
        {
            reading.spec.release = false;
            reading.errors.insert(
                0,
                Complaint { reason: refusal.reason, key: names::RELEASE.into(), message: refusal.message },
            );
        }
        // A release waits until the Service has one instance, since the others would be paid for and used by
        // nobody. If the Service goes first, they are torn down, and its current one is released.
        let asks_for_its_release = reading.spec.release;
        reading.spec.release &=
            !is_moving || (!service.is_live() && target.moving.phase == MovePhase::Current);
        Ok(Self {
            service,
            around,
            target,
            provider,
            capabilities,
            creation_defaults,
            reading,
            asks_for_its_release,
            answer: OnceCell::new(),
        })
    }

    /// What the Service asks for, before any share group has placed it.
    pub fn asked_assignment(&self) -> Assignment {
        let instance = self.reading.spec.instance.clone();
        Assignment {
            pool: self.target.pool.clone(),
            spans_namespaces: self.provider.spec.declares(instance.share_group.as_deref()),
            provider: self.provider.name_any(),
            instance,
            ..Assignment::default()
        }
    }

    pub fn is_held_by_vendor(&self) -> bool {
        self.target.is_held_by_vendor(self.service, self.capabilities)
    }

    /// For a vendor's controller that sets no finalizer. On a Service with no class, an address that we did not
    /// publish is its trace. So is an ID annotation, where that controller is known to run.
    pub fn shows_the_vendors_work(&self) -> bool {
        let Some(key) = self.capabilities.predecessor.id_annotation else { return false };
        let serving = conditions::find(self.service.conditions(), &conditions::qualified(names::SERVING));
        let was_served_by_us = serving.is_some_and(|it| it.reason != Reason::NoListener.name());
        let has_id = self.provider.spec.assign_class && self.service.annotations().contains_key(key);
        self.service.class().is_none() && !was_served_by_us && (has_id || !self.service.ingress().is_empty())
    }

    pub fn vendor_came_back(&self) -> Option<Problem> {
        let is_being_taken_over =
            self.target.binding.as_ref().is_some_and(|it| it.stage() == Stage::Adoptable);
        let message = "the vendor's controller has put its finalizer back; stop that controller, then remove the finalizer";
        (self.is_held_by_vendor() && !is_being_taken_over).then(|| Reason::VendorControlled.because(message))
    }

    pub fn warning(&self) -> Option<String> {
        if !self.target.standing.is_wanted() {
            return None;
        }
        let mut warnings: Vec<_> = self.reading.warnings.iter().map(ToString::to_string).collect();
        let assignment =
            if self.target.may_have_an_instance() { self.target.assignment.as_ref() } else { None };
        warnings.extend(assignment.and_then(|it| policy::late_declaration(&self.provider.spec, it)));
        if self.target.pool.is_some() && self.service.annotation(names::MOVE).is_some() {
            warnings
                .push(format!("{}: has no effect, since a Service in node pools cannot move", names::MOVE));
        }
        let may_lack_yurthub = self.target.pool.is_some() && self.around.pool_mode == PoolMode::Own;
        if may_lack_yurthub
            && !self.reading.spec.backends.local
            && self.service.annotations().contains_key(yurt::TOPOLOGY_KEYS)
        {
            let advice = "has an effect only on nodes that run YurtHub; elsewhere externalTrafficPolicy Local keeps traffic in its pool";
            warnings.push(format!("{}: {advice}", yurt::TOPOLOGY_KEYS));
        }
        (!warnings.is_empty()).then(|| shortened(&warnings.join("; "), LONGEST_MESSAGE).to_owned())
    }
}

/// Takes out the annotations in which a controller noted the instance that it made. For any other instance,
/// they would read as a request to use that one.
fn drop_noted_ids(
    facts: &mut ServiceFacts,
    service: &Service,
    around: &Surroundings,
    capabilities: &Capabilities,
) {
    let table = &capabilities.table;
    for key in table.playing(Role::InheritedId).into_iter().flat_map(|row| table.keys(row)) {
        facts.annotations.remove(&key);
    }
    if let Some(key) = capabilities.predecessor.id_annotation
        && service.annotation(key).is_some_and(|noted| around.was_made_for(service, noted))
    {
        facts.annotations.remove(key);
    }
}
