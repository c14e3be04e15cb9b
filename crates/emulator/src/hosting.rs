//! Keeps a [`Product`] for each account, behind a trait that hides which product it is.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;
use serde_json::Value;

use crate::kit::{Action, Api, ApiError, Context, Params, Product, Refusal, Reply, Result, View};
use crate::rates::Rate;
use crate::snapshot::{Instance, Snapshot};
use crate::{Cloud, Settings};

/// An action that the emulator serves.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ActionInfo {
    pub cloud: Cloud,
    pub api: &'static str,
    pub name: &'static str,
    pub is_write: bool,
    /// All that it accepts, with `N` for an index.
    pub params: Vec<&'static str>,
}

/// An action, as found in its product's tables.
#[derive(Clone, Copy)]
pub(crate) struct Found {
    position: (usize, usize),
    pub name: &'static str,
    pub is_write: bool,
    pub is_signed: bool,
    pub rate: Rate,
}

pub(crate) trait Hosted: Send {
    fn cloud(&self) -> Cloud;
    fn word(&self, refusal: Refusal) -> ApiError;
    fn throttled(&self, wait: Duration, settings: &Settings) -> ApiError;
    fn actions(&self) -> Vec<ActionInfo>;
    /// With no API named, the first action of that name.
    fn find(&self, api: Option<&str>, action: &str) -> Result<Found>;
    fn run(&mut self, action: Found, params: BTreeMap<String, String>, cx: &mut Context) -> Reply;
    fn accounts(&self) -> Vec<String>;
    fn instance(&self, id: &str, view: &View) -> Option<Instance>;
    fn describe(&self, view: &View, snapshot: &mut Snapshot);
    fn dump(&self) -> serde_json::Result<Value>;
    fn restore(&mut self, state: &Value) -> serde_json::Result<()>;
}

pub(crate) fn host<P: Product>() -> Box<dyn Hosted> {
    Box::new(ByAccount::<P>(BTreeMap::new()))
}

struct ByAccount<P>(BTreeMap<String, P>);

impl<P: Product> Hosted for ByAccount<P> {
    fn cloud(&self) -> Cloud {
        P::CLOUD
    }

    fn word(&self, refusal: Refusal) -> ApiError {
        P::word(refusal)
    }

    fn throttled(&self, wait: Duration, settings: &Settings) -> ApiError {
        P::throttled(wait, settings)
    }

    fn actions(&self) -> Vec<ActionInfo> {
        let info = |api: &Api<P>, action: &Action<P>| ActionInfo {
            cloud: P::CLOUD,
            api: api.name,
            name: action.name,
            is_write: action.is_write,
            params: accepted(api, action).collect(),
        };
        P::APIS.iter().flat_map(|api| api.actions.iter().map(move |action| info(api, action))).collect()
    }

    fn find(&self, api: Option<&str>, name: &str) -> Result<Found> {
        let named = |(_, candidate): &(usize, &Api<P>)| api.is_none_or(|api| api == candidate.name);
        let mut apis = P::APIS.iter().enumerate().filter(named).peekable();
        if apis.peek().is_none() {
            return Err(P::word(Refusal::UnknownApi(api.unwrap_or_default().to_owned())));
        }
        apis.find_map(|(api_index, api)| {
            let index = api.actions.iter().position(|action| action.name == name)?;
            let Action { name, is_write, is_signed, rate, .. } = api.actions[index];
            Some(Found { position: (api_index, index), name, is_write, is_signed, rate })
        })
        .ok_or_else(|| P::word(Refusal::UnknownAction(name.to_owned())))
    }

    fn run(&mut self, found: Found, params: BTreeMap<String, String>, cx: &mut Context) -> Reply {
        let api = &P::APIS[found.position.0];
        let action = &api.actions[found.position.1];
        let params = Params::new(params, P::word);
        params.reject_unknown(&accepted(api, action))?;
        if let Some((name, project)) = P::PROJECT.zip(cx.settings.project.as_deref())
            && action.name.starts_with("Create")
            && accepted(api, action).any(|accepted| accepted == name)
            && params.get(name) != Some(project)
            && !cx.is_console()
        {
            return Err(P::word(Refusal::OutsideProject));
        }
        if !action.is_signed {
            return (action.run)(&mut P::default(), &params, cx);
        }
        let product = self.0.entry(cx.account.to_owned()).or_default();
        product.settle(cx.now);
        (action.run)(product, &params, cx)
    }

    fn accounts(&self) -> Vec<String> {
        self.0.keys().cloned().collect()
    }

    fn instance(&self, id: &str, view: &View) -> Option<Instance> {
        self.0.get(view.account)?.instance(id, view)
    }

    fn describe(&self, view: &View, snapshot: &mut Snapshot) {
        let Some(product) = self.0.get(view.account) else { return };
        snapshot.instances.extend(product.instance_ids().iter().filter_map(|id| product.instance(id, view)));
        snapshot.eips.extend(product.eips(view));
        snapshot.acls.extend(product.acls(view));
        snapshot.loose_groups.extend(product.loose_groups());
    }

    fn dump(&self) -> serde_json::Result<Value> {
        serde_json::to_value(&self.0)
    }

    fn restore(&mut self, state: &Value) -> serde_json::Result<()> {
        self.0 = serde::Deserialize::deserialize(state)?;
        Ok(())
    }
}

fn accepted<P>(api: &Api<P>, action: &Action<P>) -> impl Iterator<Item = &'static str> + Clone + use<P> {
    let attributes = action.tables.iter().copied().flatten().map(|row| row.param);
    api.common.split_ascii_whitespace().chain(action.params.split_ascii_whitespace()).chain(attributes)
}
