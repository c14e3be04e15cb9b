//! Which provider serves a Service.

use std::sync::Arc;

use fairlead_api::{LoadBalancerProvider, names};
use fairlead_cloud_client::Driver;
use fairlead_model::{Capabilities, Problem, Reason, some_of};
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;

use crate::{
    cluster::{Labels, ServiceView},
    policy,
};

type Providers = Vec<Arc<LoadBalancerProvider>>;

#[derive(Debug, PartialEq, Eq)]
pub enum Choice {
    Provider(String),
    /// Each NodePool names its own provider.
    ByPool,
    /// The Service is meant for us, but no single provider fits.
    Unclear(Problem),
    /// Another controller's Service, with advice if it might be meant for us.
    NotOurs(Option<Problem>),
}

/// For a Service as it is stored.
pub fn choose(drivers: &[Driver], providers: Providers, service: &Service) -> Choice {
    let chooser = Chooser { drivers, service };
    match (service.class(), service.annotation(names::PROVIDER)) {
        // A class cannot be edited, so this is how a Service moves to another provider.
        (Some(class), Some(name)) if names_a_provider(class) => Choice::Provider(name.to_owned()),
        (Some(class), _) => chooser.by_class(providers, class),
        (None, Some(name)) => Choice::Provider(name.to_owned()),
        (None, None) => chooser.without_class(providers),
    }
}

/// Whose class to give to a Service that is becoming a LoadBalancer with none. `namespace` has the labels of its
/// namespace, if those are known.
///
/// While the webhook is down, an admission policy refuses the Services that it would give a class. So the tests
/// here must match those in `fairlead/src/admission/class.rs`.
pub fn choose_for_new(
    drivers: &[Driver],
    providers: &Providers,
    namespace: Option<&Labels>,
    service: &Service,
) -> Choice {
    let chooser = Chooser { drivers, service };
    let is_for_another = drivers.iter().any(|driver| {
        chooser.is_for_a_third_controller(driver.capabilities)
            || chooser.has_vendors_finalizer(driver.capabilities)
    });
    let is_released = service.annotation(names::RELEASE).is_some_and(is_true);
    let assigns = |provider: &&Arc<LoadBalancerProvider>| {
        // A class is for life, so a provider that serves only pools must not take any other Service.
        let lacks_a_pool = service.pool_selector().is_none()
            && chooser.capabilities(provider).is_some_and(|it| it.needs_pool);
        provider.spec.assign_class
            && provider.metadata.deletion_timestamp.is_none()
            && !lacks_a_pool
            && namespace
                .is_none_or(|labels| policy::admits(provider.spec.namespace_selector.as_ref(), labels))
    };
    let assigning: Providers = providers.iter().filter(assigns).cloned().collect();
    if assigning.is_empty() || is_for_another || is_released {
        return Choice::NotOurs(None);
    }
    match service.annotation(names::PROVIDER) {
        Some(name) if providers.iter().any(|provider| provider.name_any() == name) => {
            Choice::Provider(name.to_owned())
        }
        Some(_) => chooser.one_of(&assigning),
        None => chooser.one_of(&chooser.best_fitting(assigning)),
    }
}

pub(super) fn names_a_provider(class: &str) -> bool {
    class.starts_with(names::CLASS_PREFIX) && class != names::POOLS_CLASS
}

pub fn is_true(value: &str) -> bool {
    value.trim().eq_ignore_ascii_case("true")
}

struct Chooser<'a> {
    drivers: &'a [Driver],
    service: &'a Service,
}

impl Chooser<'_> {
    fn capabilities(&self, provider: &LoadBalancerProvider) -> Option<&'static Capabilities> {
        self.drivers.iter().map(|driver| driver.capabilities).find(|it| it.name == provider.spec.kind)
    }

    fn by_class(&self, mut providers: Providers, class: &str) -> Choice {
        if class == names::POOLS_CLASS {
            return Choice::ByPool;
        }
        if let Some(name) = class.strip_prefix(names::CLASS_PREFIX) {
            return Choice::Provider(name.to_owned());
        }
        // Beside a running vendor's controller, that one serves its own class.
        let advice =
            if providers.iter().all(|it| !it.spec.assign_class) { self.advice_on_class(class) } else { None };
        providers.retain(|provider| provider.spec.classes.iter().any(|served| served == class));
        if providers.is_empty() { Choice::NotOurs(advice) } else { self.one_of(&providers) }
    }

    fn without_class(&self, providers: Providers) -> Choice {
        let advice = providers.iter().find_map(|provider| self.advice_on_take_over(provider));
        let serves = |provider: &Arc<LoadBalancerProvider>| {
            let is_for_another =
                self.capabilities(provider).is_some_and(|it| self.is_for_a_third_controller(it));
            (provider.spec.classless || self.is_taken_from_a_running_vendor(provider)) && !is_for_another
        };
        let serving: Providers = providers.into_iter().filter(serves).collect();
        if serving.is_empty() { Choice::NotOurs(advice) } else { self.one_of(&self.best_fitting(serving)) }
    }

    /// Prefers the providers whose vendor's annotations the Service has, and then those that agree with it on
    /// whether there are pools.
    fn best_fitting(&self, providers: Providers) -> Providers {
        let prefer = |providers: Providers, fits: &dyn Fn(&Capabilities) -> bool| {
            let (fitting, others): (Providers, Providers) =
                providers.into_iter().partition(|provider| self.capabilities(provider).is_some_and(fits));
            if fitting.is_empty() { others } else { fitting }
        };
        let providers = prefer(providers, &|it| {
            self.service.annotations().keys().any(|key| it.table.suffix(key).is_some())
        });
        prefer(providers, &|it| it.needs_pool == self.service.pool_selector().is_some())
    }

    fn one_of(&self, providers: &Providers) -> Choice {
        let names: Vec<_> = providers.iter().map(|provider| provider.name_any()).collect();
        match (&names[..], self.service.annotation(names::PROVIDER)) {
            (_, Some(name)) if names.iter().any(|candidate| candidate == name) => {
                Choice::Provider(name.to_owned())
            }
            ([only], None) => Choice::Provider(only.clone()),
            _ => Choice::Unclear(Reason::AmbiguousProvider.because(format!(
                "set {} to one of: {}",
                names::PROVIDER,
                some_of(names)
            ))),
        }
    }

    /// The skip annotation keeps the vendor's controller off a Service. If its value is not ours, the Service
    /// is meant for some third controller.
    fn is_for_a_third_controller(&self, capabilities: &Capabilities) -> bool {
        let value = capabilities.predecessor.skip_annotation.and_then(|key| self.service.annotation(key));
        value.is_some_and(|value| value != names::MANAGER)
    }

    fn has_vendors_finalizer(&self, capabilities: &Capabilities) -> bool {
        capabilities.predecessor.finalizers.iter().any(|finalizer| self.service.has_finalizer(finalizer))
    }

    /// Whether the Service is one of the vendor's, and asks a provider with `assignClass` for a take-over.
    fn asks_to_leave_the_vendor(&self, provider: &LoadBalancerProvider) -> bool {
        let layers = [&provider.spec.enforce, self.service.annotations(), &provider.spec.defaults];
        let asks = layers
            .into_iter()
            .find_map(|layer| layer.get(names::TAKE_OVER))
            .is_some_and(|value| is_true(value));
        let is_served = !self.service.ingress().is_empty()
            || self.capabilities(provider).is_some_and(|it| self.has_vendors_finalizer(it));
        provider.spec.assign_class && asks && is_served
    }

    /// A Service that exists cannot be given a class. So while the vendor's controller runs, a take-over is safe
    /// only if an annotation can keep that controller away.
    fn is_taken_from_a_running_vendor(&self, provider: &LoadBalancerProvider) -> bool {
        self.capabilities(provider).and_then(|it| it.predecessor.skip_annotation).is_some_and(|key| {
            let was_taken =
                provider.spec.assign_class && self.service.annotation(key) == Some(names::MANAGER);
            was_taken || self.asks_to_leave_the_vendor(provider)
        })
    }

    fn advice_on_take_over(&self, provider: &LoadBalancerProvider) -> Option<Problem> {
        let cannot_be_kept_away = self.capabilities(provider)?.predecessor.skip_annotation.is_none();
        let message = "nothing keeps the vendor's controller off a Service with no class, so it cannot be taken over \
                       in place; create a new Service, or set classless on the provider if that controller is off";
        (cannot_be_kept_away && self.asks_to_leave_the_vendor(provider))
            .then(|| Reason::VendorControlled.because(message))
    }

    fn advice_on_class(&self, class: &str) -> Option<Problem> {
        let driver = self.drivers.iter().find(|driver| driver.capabilities.classes.contains(&class))?;
        let kind = driver.capabilities.name;
        Some(Reason::NoProvider.because(format!(
            "for Fairlead to serve this Service, add {class} to spec.classes of a provider of type {kind}"
        )))
    }
}
