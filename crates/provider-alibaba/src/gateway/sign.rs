//! Signature V3, `ACS3-HMAC-SHA256`.

use std::collections::BTreeMap;

use fairlead_cloud_client::{
    Keys,
    signing::{hmac_sha256, sha256_hex},
};
use secrecy::ExposeSecret;

const ALGORITHM: &str = "ACS3-HMAC-SHA256";

/// By lower-case name. All of them are signed.
pub type Headers<'a> = BTreeMap<&'a str, String>;

pub fn now() -> String {
    jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string()
}

/// The headers of one attempt at a call. A body is a form.
pub fn common_headers(host: &str, action: &str, version: &str, keys: &Keys, body: &[u8]) -> Headers<'static> {
    let mut headers = Headers::from([
        ("accept", "application/json".to_owned()),
        ("host", host.to_owned()),
        ("x-acs-action", action.to_owned()),
        ("x-acs-content-sha256", sha256_hex(body)),
        ("x-acs-date", now()),
        ("x-acs-signature-nonce", format!("{:032x}", fastrand::u128(..))),
        ("x-acs-version", version.to_owned()),
    ]);
    if !body.is_empty() {
        headers.insert("content-type", "application/x-www-form-urlencoded".to_owned());
    }
    headers.extend(keys.token.iter().map(|token| ("x-acs-security-token", token.expose_secret().to_owned())));
    headers
}

/// `query` is encoded and sorted by name.
pub fn authorization(keys: &Keys, method: &str, query: &str, headers: &Headers, body: &[u8]) -> String {
    let names = headers.keys().copied().collect::<Vec<_>>().join(";");
    let lines: Vec<_> = headers.iter().map(|(name, value)| format!("{name}:{}", value.trim())).collect();
    let canonical = format!("{method}\n/\n{query}\n{}\n\n{names}\n{}", lines.join("\n"), sha256_hex(body));
    let signature =
        hmac_sha256(keys.secret.expose_secret(), format!("{ALGORITHM}\n{}", sha256_hex(canonical)));
    format!("{ALGORITHM} Credential={},SignedHeaders={names},Signature={}", keys.id, hex::encode(signature))
}

#[cfg(test)]
mod tests {
    use fairlead_cloud_client::{signing, wire::Params};
    use serde_json::Value;

    use super::*;

    fn pairs(object: &Value) -> impl Iterator<Item = (&str, String)> {
        object.as_object().unwrap().iter().map(|(name, value)| (name.as_str(), text(value).to_owned()))
    }

    fn text(value: &Value) -> &str {
        value.as_str().unwrap()
    }

    #[test]
    fn signatures_match_those_of_the_official_sdk() {
        let file: Value =
            serde_json::from_str(include_str!("../../../../testdata/signing/alibaba.json")).unwrap();
        let vectors: Vec<_> =
            file["vectors"].as_array().unwrap().iter().filter(|v| v["scheme"] == ALGORITHM).collect();
        assert_eq!(vectors.len(), 4);
        for vector in vectors {
            let (credentials, request) = (&vector["credentials"], &vector["request"]);
            let keys = Keys {
                id: text(&credentials["access_key_id"]).to_owned(),
                secret: text(&credentials["access_key_secret"]).into(),
                token: None,
            };
            let query = signing::query(Params::new().all(pairs(&request["query"])).iter());
            let headers = pairs(&request["headers"]).collect();
            let (method, body) = (text(&request["method"]), text(&request["body"]));
            let signed = authorization(&keys, method, &query, &headers, body.as_bytes());
            assert_eq!(signed, text(&vector["expected"]["authorization"]), "{}", vector["name"]);
        }
    }
}
