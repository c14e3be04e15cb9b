//! Which provider serves a Service.

use std::sync::Arc;

use fairlead_api::{LoadBalancerProvider, names};
use fairlead_cloud_client::Driver;
use fairlead_model::{Capabilities, Problem, Reason, some_of};
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;

use crate::cluster::ServiceView;

pub enum Choice {
    Provider(String),
    /// Each NodePool names its own provider.
    ByPool,
    /// The Service is meant for us, but no single provider fits.
    Unclear(Problem),
    /// Another controller's Service, with advice if it might be meant for us.
    NotOurs(Option<Problem>),
}

pub fn choose(drivers: &[Driver], providers: Vec<Arc<LoadBalancerProvider>>, service: &Service) -> Choice {
    Chooser { drivers }.choose(providers, service)
}

struct Chooser<'a> {
    drivers: &'a [Driver],
}

impl Chooser<'_> {
    fn driver(&self, kind: &str) -> Option<&Driver> {
        self.drivers.iter().find(|driver| driver.capabilities.name == kind)
    }

    fn choose(&self, mut providers: Vec<Arc<LoadBalancerProvider>>, service: &Service) -> Choice {
        let named = service
            .annotations()
            .get(names::PROVIDER)
            .map(|name| name.trim())
            .filter(|name| !name.is_empty());
        match (service.class(), named) {
            (Some(names::POOLS_CLASS), _) => return Choice::ByPool,
            (Some(class), _) => {
                if let Some(name) = class.strip_prefix(names::CLASS_PREFIX) {
                    return Choice::Provider(name.to_owned());
                }
                providers.retain(|provider| provider.spec.classes.iter().any(|served| served == class));
            }
            (None, Some(name)) => return Choice::Provider(name.to_owned()),
            (None, None) => {
                providers.retain(|provider| {
                    provider.spec.classless && !self.is_for_a_third_controller(service, provider)
                });
                let carried = self.those(&providers, |capabilities| {
                    service.annotations().keys().any(|key| capabilities.table.suffix(key).is_some())
                });
                providers = if carried.is_empty() { providers } else { carried };
                let fitting = self.those(&providers, |capabilities| {
                    capabilities.needs_pool == service.pool_selector().is_some()
                });
                providers = if fitting.is_empty() { providers } else { fitting };
            }
        }
        let names: Vec<_> = providers.iter().map(|provider| provider.name_any()).collect();
        match (&names[..], named) {
            ([], _) => Choice::NotOurs(service.class().and_then(|class| self.advice(class))),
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

    fn those(
        &self,
        providers: &[Arc<LoadBalancerProvider>],
        fits: impl Fn(&Capabilities) -> bool,
    ) -> Vec<Arc<LoadBalancerProvider>> {
        let fitting = providers
            .iter()
            .filter(|provider| self.driver(&provider.spec.kind).is_some_and(|d| fits(d.capabilities)));
        fitting.cloned().collect()
    }

    /// The skip annotation keeps the vendor's controller off a Service. If its value is not ours, the Service
    /// is meant for some third controller.
    fn is_for_a_third_controller(&self, service: &Service, provider: &LoadBalancerProvider) -> bool {
        let skip_annotation = self
            .driver(&provider.spec.kind)
            .and_then(|driver| driver.capabilities.predecessor.skip_annotation);
        skip_annotation
            .and_then(|key| service.annotations().get(key))
            .is_some_and(|value| !value.is_empty() && value != names::MANAGER)
    }

    fn advice(&self, class: &str) -> Option<Problem> {
        let driver = self.drivers.iter().find(|driver| driver.capabilities.classes.contains(&class))?;
        let kind = driver.capabilities.name;
        Some(Reason::NoProvider.because(format!(
            "for Fairlead to serve this Service, add {class} to spec.classes of a provider of type {kind}"
        )))
    }
}
