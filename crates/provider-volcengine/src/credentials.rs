//! Temporary keys: from a ServiceAccount token, or from the machine's role.

use std::path::PathBuf;

use async_trait::async_trait;

use fairlead_cloud_client::{
    Action, Client, Connection, Credentials, Endpoint, KeySource, Keys, METADATA, Response, SettingsError,
    TemporaryKeys,
    signing::{encode, query},
    wire::{json, unreadable},
};
use fairlead_model::CloudResult;
use http::{Method, Request};
use secrecy::ExposeSecret;
use serde::Deserialize;

use crate::{api::SHARED_HOST, reply};

/// A client that signs with the configured credentials.
pub fn client(connection: &Connection) -> Result<Client, SettingsError> {
    let client = connection.client.clone();
    Ok(match connection.credentials.clone() {
        Credentials::Static(keys) => client.with_keys(keys),
        // The role's trust policy names the identity provider; the call does not.
        Credentials::WorkloadIdentity { role, token_file, identity_provider: _ } => {
            let host =
                if connection.endpoints.private { SHARED_HOST } else { "https://sts.volcengineapi.com" };
            let sts = connection.endpoints.or("sts", host)?;
            connection.client.with_key_source(WorkloadIdentity { client, sts, role, token_file })
        }
        Credentials::InstanceRole { role } => {
            let metadata = connection.endpoints.or("metadata", "http://100.96.0.96")?;
            connection.client.with_key_source(InstanceRole { client, metadata, role })
        }
    })
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Issued {
    access_key_id: String,
    secret_access_key: String,
    session_token: String,
    #[serde(alias = "ExpiredTime")]
    expiration: jiff::Timestamp,
}

impl From<Issued> for TemporaryKeys {
    fn from(issued: Issued) -> Self {
        Self::new(issued.access_key_id, issued.secret_access_key, issued.session_token, issued.expiration)
    }
}

struct WorkloadIdentity {
    client: Client,
    sts: Endpoint,
    role: String,
    token_file: PathBuf,
}

#[async_trait]
impl KeySource for WorkloadIdentity {
    async fn fetch(&self) -> CloudResult<TemporaryKeys> {
        const ASSUME_ROLE: Action = Action::read("AssumeRoleWithOIDC");
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Assumed {
            credentials: Issued,
        }

        let request = |token: &Keys| {
            let form = query([
                ("RoleTrn", self.role.as_str()),
                ("OIDCToken", token.secret.expose_secret()),
                ("RoleSessionName", "fairlead"),
                ("DurationSeconds", "3600"),
            ]);
            Request::post(format!("{}/?Action={}&Version=2018-01-01", self.sts, ASSUME_ROLE.name))
                .header("content-type", "application/x-www-form-urlencoded")
                .body(form.into())
        };
        let decode = |response: &Response| reply::decode::<Assumed>(ASSUME_ROLE, response);
        let client = self.client.with_token_file(&self.token_file)?;
        Ok(client.call(ASSUME_ROLE, request, decode).await?.credentials.into())
    }
}

struct InstanceRole {
    client: Client,
    metadata: Endpoint,
    /// Unset: the first that the machine has.
    role: Option<String>,
}

#[async_trait]
impl KeySource for InstanceRole {
    async fn fetch(&self) -> CloudResult<TemporaryKeys> {
        const ROLES: &str = "/volcstack/latest/iam/security_credentials";
        let life = ("x-volc-ecs-metadata-token-ttl-seconds", "21600");
        let token = self.ask(Method::PUT, "/latest/api/token", life).await?;
        let token = String::from_utf8_lossy(token.body());
        let token = ("x-volc-ecs-metadata-token", token.trim());
        let role = match &self.role {
            Some(role) => role.clone(),
            None => first_role(
                self.ask(Method::GET, &format!("{ROLES}?type=user&format=json"), token).await?.body(),
            )?,
        };
        let issued = self.ask(Method::GET, &format!("{ROLES}/{}", encode(&role)), token).await?;
        Ok(json::<Issued>(METADATA, &issued)?.into())
    }
}

impl InstanceRole {
    async fn ask(&self, method: Method, path: &str, header: (&str, &str)) -> CloudResult<Response> {
        self.client.metadata(method, &format!("{}{path}", self.metadata), header).await
    }
}

/// The service lists roles as a JSON array, or one a line.
fn first_role(list: &[u8]) -> CloudResult<String> {
    let lines = |_| String::from_utf8_lossy(list).lines().map(|line| line.trim().to_owned()).collect();
    let roles: Vec<String> = serde_json::from_slice(list).unwrap_or_else(lines);
    roles
        .into_iter()
        .find(|role| !role.is_empty())
        .ok_or_else(|| unreadable(METADATA, "the machine has no role"))
}
