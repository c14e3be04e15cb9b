//! The certificates of TCPSSL listeners.

use serde_json::json;

use super::state::Listener;
use super::{Nlb, choice, not_found, over_quota, page, refused};
use crate::Quota;
use crate::kit::{Action, ApiError, Context, Params, Reply, Result};

pub(super) const ACTIONS: &[Action<Nlb>] = &[
    Action::write(
        "AssociateAdditionalCertificatesWithListener",
        "ListenerId AdditionalCertificateIds.N",
        add,
    ),
    Action::write(
        "DisassociateAdditionalCertificatesWithListener",
        "ListenerId AdditionalCertificateIds.N",
        remove,
    ),
    Action::read("ListListenerCertificates", "ListenerId CertType MaxResults NextToken", list),
];

fn no_certificate() -> ApiError {
    refused("ResourceNotFound.Certificate", "The specified certificate is not found.")
}

pub(super) fn configure(listener: &mut Listener, params: &Params, cx: &Context) -> Result<()> {
    for (field, missing) in
        [("CertificateIds", no_certificate()), ("CaCertificateIds", not_found("CaCertificate"))]
    {
        if let Some(id) = params.list(field, 1)?.pop() {
            cx.inventory.certificate(id).ok_or(missing)?;
            listener.attributes.set(field, id);
        }
    }
    let has = |field| listener.attributes.get(field).is_some();
    let is_on = |field| listener.attributes.is(field, "true");
    if !has("CertificateIds") || (is_on("CaEnabled") && !has("CaCertificateIds")) {
        Err(params.missing("Certificate"))
    } else if is_on("AlpnEnabled") && !has("AlpnPolicy") {
        Err(params.missing("AlpnPolicy"))
    } else {
        Ok(())
    }
}

fn named(params: &Params) -> Result<Vec<&str>> {
    params.non_empty("AdditionalCertificateIds", params.list("AdditionalCertificateIds", 15)?)
}

fn add(nlb: &mut Nlb, params: &Params, cx: &mut Context) -> Reply {
    nlb.edit_listener(
        "AssociateAdditionalCertificatesWithListener",
        "Configuring",
        params,
        cx,
        |_, listener, cx| {
            if listener.protocol != "TCPSSL" {
                return Err(params.invalid("ListenerId", "a TCPSSL listener"));
            }
            for id in named(params)? {
                cx.inventory.certificate(id).ok_or_else(no_certificate)?;
                listener.more_certificates.insert(id.to_owned());
            }
            if cx.exceeds(Quota::DomainsPerListener, 25, listener.more_certificates.len()) {
                return Err(over_quota("nlb_quota_loadbalancer_certificates_num"));
            }
            Ok(())
        },
    )
}

fn remove(nlb: &mut Nlb, params: &Params, cx: &mut Context) -> Reply {
    nlb.edit_listener(
        "DisassociateAdditionalCertificatesWithListener",
        "Configuring",
        params,
        cx,
        |_, listener, _| {
            named(params)?
                .into_iter()
                .try_for_each(|id| listener.more_certificates.take(id).map(drop).ok_or_else(no_certificate))
        },
    )
}

fn list(nlb: &mut Nlb, params: &Params, _: &mut Context) -> Reply {
    let (listener, wanted) = (nlb.find_listener(params)?, choice(params, "CertType", &["Server", "Ca"])?);
    let own = |field, kind| listener.attributes.get(field).map(|id| (id, kind, true));
    let more = listener.more_certificates.iter().map(|id| (id.as_str(), "Server", false));
    let all = own("CertificateIds", "Server").into_iter().chain(own("CaCertificateIds", "Ca")).chain(more);
    page(
        params,
        "Certificates",
        50,
        all.filter(|(_, kind, _)| wanted.is_none_or(|it| it == *kind)),
        |(id, kind, is_default)| json!({"CertificateId": id, "CertificateType": kind, "IsDefault": is_default, "Status": "Associated"}),
    )
}
