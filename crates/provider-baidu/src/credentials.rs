//! Where the keys come from.

use async_trait::async_trait;
use bytes::Bytes;
use fairlead_cloud_client::{
    Action, Client, Connection, Credentials, Direct, Endpoint, KeySource, Keys, SettingsError, TemporaryKeys,
    wire,
};
use fairlead_model::CloudResult;
use serde::Deserialize;

use crate::faults;

pub fn client(connection: &Connection) -> Result<Client, SettingsError> {
    let unsigned = &connection.client;
    match &connection.credentials {
        Credentials::Static(keys) => Ok(unsigned.with_keys(keys.clone())),
        Credentials::InstanceRole { role: None } => {
            let metadata = connection.endpoints.or("metadata", "http://169.254.169.254")?;
            Ok(unsigned.with_key_source(InstanceRole { client: unsigned.clone(), metadata }))
        }
        Credentials::InstanceRole { role: Some(_) } => Err(SettingsError::new(
            "credentials.instanceRole",
            "must name no role: a Baidu machine has only one",
        )),
        Credentials::WorkloadIdentity { .. } => Err(SettingsError::new(
            "credentials.workloadIdentity",
            "is not available for baidu-blb; use secretRef or instanceRole",
        )),
    }
}

struct InstanceRole {
    client: Client,
    metadata: Endpoint,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RoleKeys {
    access_key_id: String,
    secret_access_key: String,
    session_token: String,
    expiration: jiff::Timestamp,
}

#[async_trait]
impl KeySource for InstanceRole {
    async fn fetch(&self) -> CloudResult<TemporaryKeys> {
        const ACTION: Action = Action::read("GetInstanceRoleKeys");
        let url = format!("{}/latest/meta-data/sts-credential", self.metadata);
        let request = |_: &Keys| http::Request::get(&url).extension(Direct).body(Bytes::new());
        let decode = |reply: &_| faults::check(ACTION, reply).and_then(|()| wire::json(ACTION, reply));
        let role: RoleKeys = self.client.call(ACTION, request, decode).await?;
        Ok(TemporaryKeys::new(
            role.access_key_id,
            role.secret_access_key,
            role.session_token,
            role.expiration,
        ))
    }
}
