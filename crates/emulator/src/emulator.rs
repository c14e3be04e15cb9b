//! The handle through which tests drive and watch the clouds.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::Instant;

use crate::clouds::GATEWAYS;
use crate::kit::wire;
use crate::replies;
use crate::world::{Answer, Incoming, World};
use crate::{
    ActionInfo, ApiError, BindFailure, Call, Certificate, Cloud, Dump, Effect, Fault, FaultId, Inventory,
    Key, PodEni, Role, Server, Settings, Snapshot, Vpc,
};

/// The connection dropped before any reply. The call may or may not have taken effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the connection to the cloud was lost")]
pub struct ConnectionLost;

type Hook = Arc<dyn Fn(&Emulator, &Call) + Send + Sync>;

/// All the clouds. Clones share them.
#[derive(Clone)]
pub struct Emulator {
    pub(crate) world: Arc<Mutex<World>>,
    hooks: Arc<Mutex<Vec<Hook>>>,
}

impl Default for Emulator {
    fn default() -> Self {
        Self::new(Settings::default())
    }
}

impl Emulator {
    /// Empty clouds that know the default key pair.
    pub fn new(settings: Settings) -> Self {
        Self { world: Arc::new(Mutex::new(World::new(settings))), hooks: Arc::default() }
    }

    /// Answers a request to any of the clouds, with no socket.
    pub async fn handle(&self, request: Request<Bytes>) -> Result<Response<Bytes>, ConnectionLost> {
        let recognised = GATEWAYS.iter().find_map(|gateway| Some((*gateway, gateway.decode(&request)?)));
        let Some((gateway, decoded)) = recognised else {
            return Ok(wire::text_response(404, "No emulated cloud recognises this request.\n"));
        };
        let fate = self.world.lock().fate(&decoded);
        wait(fate.delay_before).await;
        let incoming = Incoming { gateway, request: &request, decoded: &decoded };
        let empties_lists = fate.failure == Some(Effect::EmptyLists);
        let (answer, call) = self.world.lock().call(&incoming, fate.failure);
        if call.took_effect {
            let hooks = self.hooks.lock().clone();
            for hook in hooks {
                hook(self, &call);
            }
        }
        wait(fate.delay_after).await;
        let reply = match answer {
            Answer::Reply(reply) => reply.map(|mut payload| {
                if empties_lists {
                    replies::empty_lists(&mut payload);
                }
                replies::shape(decoded.cloud, &decoded.action, &mut payload, &self.world.lock().settings);
                payload
            }),
            Answer::Throttled(error) => Err(error),
            Answer::Lost => return Err(ConnectionLost),
            Answer::Hung => std::future::pending().await,
        };
        let request_id = self.world.lock().next_request_id();
        Ok(gateway.encode(&decoded, &request_id, reply))
    }

    /// Runs an action in the default account as a person in the vendor's console would: with no
    /// signature, fault, rate or busy state, and unseen by the call log and the hooks.
    pub fn console(&self, cloud: Cloud, action: &str, params: &[(&str, &str)]) -> Result<Value, ApiError> {
        let params = params.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect();
        self.world.lock().console(cloud, action, params)
    }

    pub fn snapshot(&self) -> Snapshot {
        self.world.lock().snapshot_at(Instant::now())
    }

    pub fn dump(&self, cloud: Cloud) -> serde_json::Result<Dump> {
        self.world.lock().dump(cloud)
    }

    /// Replaces one cloud's resources. They keep their IDs and addresses.
    pub fn restore(&self, dump: &Dump) -> serde_json::Result<()> {
        self.world.lock().restore(dump)
    }

    pub fn actions(&self) -> Vec<ActionInfo> {
        self.world.lock().products.values().flat_map(|product| product.actions()).collect()
    }

    pub fn calls(&self) -> Vec<Call> {
        self.world.lock().calls.clone()
    }

    /// The length of the log, without copying it.
    pub fn call_count(&self) -> usize {
        self.world.lock().calls.len()
    }

    /// Returns the log and clears it.
    pub fn take_calls(&self) -> Vec<Call> {
        std::mem::take(&mut self.world.lock().calls)
    }

    pub fn clear_calls(&self) {
        self.world.lock().calls.clear();
    }

    /// Calls `hook` after each API call that took effect, before its reply. It may use the emulator.
    pub fn on_change(&self, hook: impl Fn(&Self, &Call) + Send + Sync + 'static) {
        self.hooks.lock().push(Arc::new(hook));
    }

    pub fn inject(&self, fault: Fault) -> FaultId {
        self.world.lock().faults.inject(fault)
    }

    /// False once the fault is used up or cleared.
    pub fn is_pending(&self, fault: FaultId) -> bool {
        self.world.lock().faults.is_pending(fault)
    }

    pub fn clear_fault(&self, fault: FaultId) {
        self.world.lock().faults.remove(fault);
    }

    pub fn clear_faults(&self) {
        self.world.lock().faults.clear();
    }

    pub fn configure(&self, change: impl FnOnce(&mut Settings)) {
        let mut world = self.world.lock();
        change(&mut world.settings);
        world.refresh_data_plane();
    }

    pub fn add_key(&self, key: Key) {
        self.world.lock().accounts.add_key(key);
    }

    pub fn revoke_key(&self, id: &str) {
        self.world.lock().accounts.revoke_key(id);
    }

    pub fn add_role(&self, role: Role) {
        self.world.lock().accounts.add_role(role);
    }

    pub fn remove_role(&self, name: &str) {
        self.world.lock().accounts.remove_role(name);
    }

    pub fn edit_inventory(&self, change: impl FnOnce(&mut Inventory)) {
        let mut world = self.world.lock();
        change(&mut world.inventory);
        world.refresh_data_plane();
    }

    /// Replaces any VPC with the same ID.
    pub fn add_vpc(&self, vpc: Vpc) {
        self.edit_inventory(|inventory| upsert(&mut inventory.vpcs, vpc, |a, b| a.id == b.id));
    }

    /// Replaces any server with the same ID.
    pub fn add_server(&self, server: Server) {
        self.edit_inventory(|inventory| upsert(&mut inventory.servers, server, |a, b| a.id == b.id));
    }

    /// Groups keep it as a member, which gets no more traffic through.
    pub fn remove_server(&self, id: &str) {
        self.edit_inventory(|inventory| inventory.servers.retain(|server| server.id != id));
    }

    /// Replaces any entry with the same pod address.
    pub fn add_pod_eni(&self, eni: PodEni) {
        self.edit_inventory(|inventory| upsert(&mut inventory.pod_enis, eni, |a, b| a.ip == b.ip));
    }

    pub fn add_certificate(&self, certificate: Certificate) {
        self.edit_inventory(|inventory| {
            upsert(&mut inventory.certificates, certificate, |a, b| a.id == b.id);
        });
    }

    /// The running listeners that the data plane could not bind.
    pub fn bind_failures(&self) -> Vec<BindFailure> {
        self.world.lock().data_plane.iter().flat_map(crate::data_plane::DataPlane::bind_failures).collect()
    }
}

fn upsert<T>(list: &mut Vec<T>, new: T, same: fn(&T, &T) -> bool) {
    list.retain(|old| !same(old, &new));
    list.push(new);
}

/// Even a sleep of no length waits for the timer's next tick.
async fn wait(delay: Duration) {
    if !delay.is_zero() {
        tokio::time::sleep(delay).await;
    }
}
