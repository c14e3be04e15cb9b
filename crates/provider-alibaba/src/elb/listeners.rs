//! Listeners. Each write takes a while, and leaves the listener at rest before the next.

use fairlead_cloud_client::{
    Action, poll,
    wire::{Params, unreadable},
};
use fairlead_model::{CloudResult, Fault, InstanceId, Listener, Options, Owner, Protocol, options::Part};

use super::{
    Elb, about,
    api::{
        CREATE_TCP_LISTENER, CREATE_UDP_LISTENER, DELETE_LISTENER, DESCRIBE_TCP_LISTENER,
        DESCRIBE_UDP_LISTENER, LIST_LISTENERS, LISTENER_EXISTS, SET_TCP_LISTENER, SET_UDP_LISTENER,
        START_LISTENER, STOP_LISTENER, WRONG_LISTENER_STATUS,
    },
    apply::unless_gone,
    options::TABLE,
    wire,
};

const CHECK_PORT: &str = "HealthCheckConnectPort";
/// What an update takes besides that and the table's fields. It may reset what it is not sent.
const OTHER_FIELDS: [&str; 8] = [
    "EipTransmit",
    "EstablishedTimeout",
    "HealthCheckDomain",
    "HealthCheckExp",
    "HealthCheckHttpCode",
    "HealthCheckReq",
    "HealthCheckType",
    "HealthCheckURI",
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Running,
    Stopped,
    Changing,
    Gone,
}

impl State {
    fn of(status: &str) -> Self {
        match status.to_lowercase().as_str() {
            "running" => Self::Running,
            "stopped" => Self::Stopped,
            _ => Self::Changing,
        }
    }
}

fn by_protocol(listener: &Listener, tcp: Action, udp: Action) -> Action {
    if listener.protocol == Protocol::Udp { udp } else { tcp }
}

fn at_port(id: &InstanceId, listener: &Listener) -> Params {
    about(id).set("ListenerPort", listener.port)
}

/// For the actions that serve every protocol.
fn naming(id: &InstanceId, listener: &Listener) -> Params {
    at_port(id, listener).set("ListenerProtocol", listener.protocol.name().to_lowercase())
}

fn failed_with<T>(outcome: &CloudResult<T>, code: &str) -> bool {
    outcome.as_ref().is_err_and(|error| error.code == code)
}

impl Elb {
    async fn attributes(
        &self,
        id: &InstanceId,
        listener: &Listener,
    ) -> CloudResult<wire::ListenerAttributes> {
        let action = by_protocol(listener, DESCRIBE_TCP_LISTENER, DESCRIBE_UDP_LISTENER);
        self.api.call(action, &at_port(id, listener)).await
    }

    /// Adds the owner tag, the backend port, the state and the options. `None`: it has gone since. An HTTP
    /// listener is only ever a rival.
    pub(super) async fn detailed(
        &self,
        id: &InstanceId,
        listener: Listener,
    ) -> CloudResult<Option<Listener>> {
        if listener.protocol.is_l7() {
            return Ok(Some(listener));
        }
        let read = match self.attributes(id, &listener).await {
            Err(error) if error.code == "ListenerNotFound" => return Ok(None),
            read => read?,
        };
        let state = match State::of(&read.status) {
            State::Changing => self.listener_at_rest(id, &listener).await?,
            state => state,
        };
        let options = TABLE.observe(Part::Listener(listener.protocol), |name| read.fields.get(name));
        Ok((state != State::Gone).then_some(Listener {
            ownership: self.owner_tags.described(&read.description),
            backend_port: read.backend_server_port,
            running: state == State::Running,
            options: options.into(),
            ..listener
        }))
    }

    async fn state(&self, id: &InstanceId, listener: &Listener) -> CloudResult<State> {
        let page: wire::Page<wire::ListenerSummary> =
            self.api.call(LIST_LISTENERS, &at_port(id, listener)).await?;
        if page.items.len() < page.total_count {
            return Err(unreadable(LIST_LISTENERS, "the list is shorter than its count"));
        }
        let found =
            page.items.iter().find(|item| (item.port, item.protocol) == (listener.port, listener.protocol));
        Ok(found.map_or(State::Gone, |item| State::of(&item.status)))
    }

    async fn wait_for(
        &self,
        id: &InstanceId,
        listener: &Listener,
        done: fn(State) -> bool,
    ) -> CloudResult<State> {
        let look = || async { Ok(Some(self.state(id, listener).await?).filter(|state| done(*state))) };
        poll(&format!("{listener} of {id}"), look).await
    }

    async fn listener_at_rest(&self, id: &InstanceId, listener: &Listener) -> CloudResult<State> {
        self.wait_for(id, listener, |state| state != State::Changing).await
    }

    pub(super) async fn create_listener(
        &self,
        id: &InstanceId,
        listener: &Listener,
        by: &Owner,
    ) -> CloudResult<()> {
        let action = by_protocol(listener, CREATE_TCP_LISTENER, CREATE_UDP_LISTENER);
        let params = at_port(id, listener)
            .maybe("BackendServerPort", listener.backend_port)
            .set("Description", self.owner_tags.description(listener, by))
            .all(TABLE.fields(Part::Listener(listener.protocol), &listener.options));
        // The port of a deleted listener can stay taken after reads have lost it.
        let attempt = || async {
            let outcome = self.api.write(action, &params).await;
            if failed_with(&outcome, LISTENER_EXISTS) && self.state(id, listener).await? == State::Gone {
                return Ok(None);
            }
            outcome.map(Some)
        };
        if attempt().await?.is_none() {
            poll(&format!("port {} of {id} to be freed", listener.port), attempt).await?;
        }
        // Rates count by action, and the wait for its start uses up that of the list.
        let made = || async {
            match self.attributes(id, listener).await {
                Err(error) if error.code == "ListenerNotFound" => Ok(None),
                read => Ok((State::of(&read?.status) != State::Changing).then_some(())),
            }
        };
        poll(&format!("{listener} of {id}"), made).await
    }

    pub(super) async fn start_listener(&self, id: &InstanceId, listener: &Listener) -> CloudResult<()> {
        self.api.write(START_LISTENER, &naming(id, listener)).await?;
        match self.wait_for(id, listener, |state| matches!(state, State::Running | State::Gone)).await? {
            State::Gone => {
                Err(START_LISTENER.error(Fault::NotFound, "Vanished", format!("{listener} has just gone")))
            }
            _ => Ok(()),
        }
    }

    /// Sets the changes and the owner tag, and repeats all else as it is now.
    pub(super) async fn update_listener(
        &self,
        id: &InstanceId,
        listener: &Listener,
        changes: &Options,
        by: &Owner,
    ) -> CloudResult<()> {
        // An HTTP listener is taken only to be replaced, so it needs no owner tag.
        if listener.protocol.is_l7() {
            return Ok(());
        }
        let (part, read) = (Part::Listener(listener.protocol), self.attributes(id, listener).await?);
        let now = &read.fields;
        let names = TABLE.of(part).map(|row| row.field).chain(OTHER_FIELDS);
        let kept = names.filter_map(|name| Some((name, now.get(name)?)));
        // An unset port reads as the backend's, or as 0.
        let unset = |port: &String| port == "0" || port.parse().ok() == read.backend_server_port;
        let check_port = now.get(CHECK_PORT).filter(|port| !unset(port));
        let params = at_port(id, listener)
            .all(kept)
            .maybe(CHECK_PORT, check_port)
            .all(TABLE.fields(part, changes))
            .set("Description", self.owner_tags.description(listener, by));
        let action = by_protocol(listener, SET_TCP_LISTENER, SET_UDP_LISTENER);
        let outcome = self.insist(id, listener, action, &params).await;
        // Also after a refusal, for which it may have been stopped.
        if self.listener_at_rest(id, listener).await? == State::Stopped && listener.running {
            self.start_listener(id, listener).await?;
        }
        outcome
    }

    pub(super) async fn delete_listener(&self, id: &InstanceId, listener: &Listener) -> CloudResult<()> {
        unless_gone(self.insist(id, listener, DELETE_LISTENER, &naming(id, listener)).await)?;
        self.wait_for(id, listener, |state| state == State::Gone).await.map(drop)
    }

    /// Sources differ on whether a running listener takes a write, so it is stopped only if it must be.
    async fn insist(
        &self,
        id: &InstanceId,
        listener: &Listener,
        action: Action,
        params: &Params,
    ) -> CloudResult<()> {
        let outcome = self.api.write(action, params).await;
        if !failed_with(&outcome, WRONG_LISTENER_STATUS) {
            return outcome;
        }
        let state = self.listener_at_rest(id, listener).await?;
        if state == State::Gone {
            return Err(action.error(Fault::NotFound, "Vanished", format!("{listener} has just gone")));
        }
        let outcome = self.api.write(action, params).await;
        if !(failed_with(&outcome, WRONG_LISTENER_STATUS) && state == State::Running) {
            return outcome;
        }
        self.api.write(STOP_LISTENER, &naming(id, listener)).await?;
        self.wait_for(id, listener, |state| matches!(state, State::Stopped | State::Gone)).await?;
        self.api.write(action, params).await
    }
}
