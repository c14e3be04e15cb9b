//! What all of Alibaba's RPC APIs share: signing, the call, the error envelope and credentials.

mod credentials;
mod refusal;
pub mod reply;
mod sign;

use bytes::Bytes;
use fairlead_cloud_client::{
    Action, Client, Connection, Endpoint, Endpoints, SettingsError, signing,
    wire::{self, Params},
};
use fairlead_model::{AccountId, CloudResult};
use http::Method;
use serde::{Deserialize, de::DeserializeOwned, de::IgnoredAny};

pub use refusal::{Classify, Refusal};

/// Declares a provider's actions, and lists them as `ACTIONS` for the test of its RAM policy.
macro_rules! actions {
    ($($name:ident = $action:expr;)*) => {
        $(pub const $name: Action = $action;)*
        #[cfg(test)]
        const ACTIONS: &[Action] = &[$($name),*];
    };
}
pub(crate) use actions;

/// The actions in a RAM policy.
#[cfg(test)]
pub fn allowed_by(policy: &str) -> std::collections::BTreeSet<String> {
    let policy: serde_json::Value = serde_json::from_str(policy).unwrap();
    let statements = policy["Statement"].as_array().unwrap().iter();
    let allowed = statements.flat_map(|statement| statement["Action"].as_array().unwrap());
    allowed.map(|action| action.as_str().unwrap().to_owned()).collect()
}

const STS_VERSION: &str = "2015-04-01";
/// Needs no permission.
const GET_CALLER_IDENTITY: Action = Action::read("GetCallerIdentity");

/// The way into one account.
pub struct Gateway {
    sts: Api,
    endpoints: Endpoints,
}

/// A product's host inside the VPC, or else its `public` one.
pub fn regional_host(connection: &Connection, product: &str, public: String) -> String {
    if connection.endpoints.private {
        format!("{product}-vpc.{}.aliyuncs.com", connection.region)
    } else {
        public
    }
}

impl Gateway {
    pub fn connect(connection: &Connection) -> Result<Self, SettingsError> {
        let host = regional_host(connection, "sts", format!("sts.{}.aliyuncs.com", connection.region));
        let sts = connection.endpoints.or("sts", &format!("https://{host}"))?;
        let client = credentials::keyed_client(connection, &sts)?;
        let sts = Api { client, endpoint: sts, version: STS_VERSION, classify: |_| None };
        Ok(Self { sts, endpoints: connection.endpoints.clone() })
    }

    /// One product's API, at `host` unless the provider has an endpoint for it.
    pub fn api(
        &self,
        product: &str,
        host: &str,
        version: &'static str,
        classify: Classify,
    ) -> Result<Api, SettingsError> {
        let endpoint = self.endpoints.or(product, &format!("https://{host}"))?;
        Ok(Api { client: self.sts.client.clone(), endpoint, version, classify })
    }

    pub async fn account(&self) -> CloudResult<AccountId> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Identity {
            account_id: AccountId,
        }
        let identity: Identity = self.sts.call(GET_CALLER_IDENTITY, &Params::new()).await?;
        Ok(identity.account_id)
    }
}

/// One product, such as SLB or ECS. Parameters travel where the SDKs send them, which for most is the query.
pub struct Api {
    client: Client,
    endpoint: Endpoint,
    version: &'static str,
    classify: Classify,
}

impl Api {
    pub async fn call<T: DeserializeOwned>(&self, action: Action, params: &Params) -> CloudResult<T> {
        self.send(Method::POST, action, params).await
    }

    /// For an action whose reply says nothing but that it worked.
    pub async fn write(&self, action: Action, params: &Params) -> CloudResult<()> {
        self.call(action, params).await.map(|IgnoredAny| ())
    }

    /// For the few actions that take another method than POST.
    pub async fn send<T: DeserializeOwned>(
        &self,
        method: Method,
        action: Action,
        params: &Params,
    ) -> CloudResult<T> {
        self.exchange(method, action, params, &Params::new()).await
    }

    /// For an action that takes some or all of its parameters as a form.
    pub async fn post<T: DeserializeOwned>(
        &self,
        action: Action,
        query: &Params,
        form: &Params,
    ) -> CloudResult<T> {
        self.exchange(Method::POST, action, query, form).await
    }

    async fn exchange<T: DeserializeOwned>(
        &self,
        method: Method,
        action: Action,
        query: &Params,
        form: &Params,
    ) -> CloudResult<T> {
        let (query, body) = (signing::query(query.iter()), Bytes::from(signing::query(form.iter())));
        let request = |keys: &_| {
            let headers = sign::common_headers(self.endpoint.host(), action.name, self.version, keys, &body);
            let authorization = sign::authorization(keys, method.as_str(), &query, &headers, &body);
            let request =
                http::Request::builder().method(method.clone()).uri(format!("{}/?{query}", self.endpoint));
            let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, value));
            request.header("authorization", authorization).body(body.clone())
        };
        let decode = |reply: &_| {
            refusal::check(action, reply, self.classify)?;
            wire::json(action, reply)
        };
        self.client.call(action, request, decode).await
    }
}
