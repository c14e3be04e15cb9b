//! Temporary keys: from STS for a ServiceAccount (RRSA), or from the metadata service of an ECS.

use std::path::PathBuf;

use async_trait::async_trait;
use bytes::Bytes;
use fairlead_cloud_client::{
    Action, Client, Connection, Credentials, Endpoint, KeySource, Keys, METADATA, Response, SettingsError,
    TemporaryKeys, signing,
    wire::{self, Params},
};
use fairlead_model::CloudResult;
use http::Method;
use secrecy::ExposeSecret;
use serde::Deserialize;

use super::{STS_VERSION, refusal, sign};

// It changes nothing that matters, so it may be repeated like a read.
const ASSUME_ROLE: Action = Action::read("AssumeRoleWithOIDC");

pub fn keyed_client(connection: &Connection, sts: &Endpoint) -> Result<Client, SettingsError> {
    let client = &connection.client;
    Ok(match connection.credentials.clone() {
        Credentials::Static(keys) => client.with_keys(keys),
        Credentials::WorkloadIdentity { role, identity_provider, token_file } => {
            let identity_provider = identity_provider.ok_or_else(|| {
                SettingsError::new("credentials.workloadIdentity", "needs the ARN of the OIDC provider")
            })?;
            let (unsigned, sts) = (client.clone(), sts.clone());
            client.with_key_source(Rrsa { unsigned, sts, role, identity_provider, token_file })
        }
        Credentials::InstanceRole { role } => {
            let metadata = connection.endpoints.or("metadata", "http://100.100.100.200")?;
            client.with_key_source(EcsRole { unsigned: client.clone(), metadata, role })
        }
    })
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Issued {
    access_key_id: String,
    access_key_secret: String,
    security_token: String,
    expiration: jiff::Timestamp,
}

impl From<Issued> for TemporaryKeys {
    fn from(issued: Issued) -> Self {
        Self::new(issued.access_key_id, issued.access_key_secret, issued.security_token, issued.expiration)
    }
}

struct Rrsa {
    unsigned: Client,
    sts: Endpoint,
    role: String,
    identity_provider: String,
    token_file: PathBuf,
}

#[async_trait]
impl KeySource for Rrsa {
    async fn fetch(&self) -> CloudResult<TemporaryKeys> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Assumed {
            credentials: Issued,
        }
        let request = |token: &Keys| {
            let params = Params::new()
                .set("Action", ASSUME_ROLE.name)
                .set("Version", STS_VERSION)
                .set("Format", "JSON")
                .set("Timestamp", sign::now())
                .set("RoleArn", &self.role)
                .set("OIDCProviderArn", &self.identity_provider)
                .set("OIDCToken", token.secret.expose_secret())
                .set("RoleSessionName", "fairlead")
                .set("DurationSeconds", 3600);
            let url = format!("{}/?{}", self.sts, signing::query(params.iter()));
            http::Request::post(url).body(Bytes::new())
        };
        let decode = |reply: &_| {
            refusal::check(ASSUME_ROLE, reply, |_| None)?;
            wire::json::<Assumed>(ASSUME_ROLE, reply)
        };
        let client = self.unsigned.with_token_file(&self.token_file)?;
        Ok(client.call(ASSUME_ROLE, request, decode).await?.credentials.into())
    }
}

struct EcsRole {
    unsigned: Client,
    metadata: Endpoint,
    role: Option<String>,
}

impl EcsRole {
    const ROLES: &str = "meta-data/ram/security-credentials/";

    async fn ask(&self, method: Method, path: &str, header: (&str, &str)) -> CloudResult<Response> {
        self.unsigned.metadata(method, &format!("{}/latest/{path}", self.metadata), header).await
    }
}

#[async_trait]
impl KeySource for EcsRole {
    /// Always in the hardened mode, with a session token.
    async fn fetch(&self) -> CloudResult<TemporaryKeys> {
        let text = |reply: Response| String::from_utf8_lossy(reply.body()).trim().to_owned();
        let lifetime = ("x-aliyun-ecs-metadata-token-ttl-seconds", "21600");
        let token = text(self.ask(Method::PUT, "api/token", lifetime).await?);
        let session = ("x-aliyun-ecs-metadata-token", token.as_str());
        let role = match &self.role {
            Some(role) => role.clone(),
            None => text(self.ask(Method::GET, Self::ROLES, session).await?),
        };
        let reply = self.ask(Method::GET, &[Self::ROLES, &signing::encode(&role)].concat(), session).await?;
        wire::json::<Issued>(METADATA, &reply).map(Into::into)
    }
}
