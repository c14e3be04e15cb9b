//! The certificates of HTTPS listeners, those picked by SNI included.

use fairlead_model::{
    CloudResult, Fault, InstanceId, Protocol,
    options::{Part, pairs},
};

use super::{
    Slb,
    api::{CREATE_DOMAIN, DELETE_DOMAIN, DESCRIBE_CERTIFICATES, DESCRIBE_DOMAINS, SET_DOMAIN},
    options::{DOMAINS, TABLE},
    wire,
};

impl Slb {
    /// A working listener is not given up for a certificate that clients would reject.
    pub(super) async fn check_certificate(&self, id: &str) -> CloudResult<()> {
        let params = self.params().set("ServerCertificateId", id);
        let reply: wire::Certificates = self.api.call(DESCRIBE_CERTIFICATES, &params).await?;
        let past = 1..jiff::Timestamp::now().as_millisecond();
        let flaw = match reply.server_certificates.iter().find(|certificate| certificate.id == id) {
            None => "does not exist",
            Some(found) if found.expires_millis.is_some_and(|end| past.contains(&end)) => "has expired",
            Some(_) => return Ok(()),
        };
        Err(DESCRIBE_CERTIFICATES.error(
            Fault::Refused,
            "UnusableCertificate",
            format!("certificate {id} {flaw}"),
        ))
    }

    async fn domains(&self, instance: &InstanceId, port: u16) -> CloudResult<Vec<wire::Domain>> {
        let reply: wire::Domains = self.api.call(DESCRIBE_DOMAINS, &self.about_port(instance, port)).await?;
        Ok(reply.domain_extensions)
    }

    /// A listener's domains, written as the annotation would have them.
    pub(super) async fn domain_option(&self, instance: &InstanceId, port: u16) -> CloudResult<String> {
        let domains = self.domains(instance, port).await?;
        let list: Vec<_> =
            domains.iter().map(|domain| format!("{}:{}", domain.name, domain.certificate)).collect();
        let list = list.join(",");
        Ok(TABLE
            .row(Part::Listener(Protocol::Https), DOMAINS)
            .and_then(|row| row.canonical(&list))
            .unwrap_or(list))
    }

    pub(super) async fn update_domains(
        &self,
        instance: &InstanceId,
        port: u16,
        wanted: &str,
    ) -> CloudResult<()> {
        self.replace_domains(instance, port, &self.domains(instance, port).await?, wanted).await
    }

    /// Removals come first, since a listener holds few domains.
    pub(super) async fn replace_domains(
        &self,
        instance: &InstanceId,
        port: u16,
        present: &[wire::Domain],
        wanted: &str,
    ) -> CloudResult<()> {
        for domain in present {
            let params = self.params().set("DomainExtensionId", &domain.id);
            match pairs(wanted, ':').find(|(name, _)| name.eq_ignore_ascii_case(&domain.name)) {
                None => self.api.write(DELETE_DOMAIN, &params).await?,
                Some((_, certificate)) if certificate != domain.certificate => {
                    self.check_certificate(certificate).await?;
                    self.api.write(SET_DOMAIN, &params.set("ServerCertificateId", certificate)).await?;
                }
                Some(_) => {}
            }
        }
        for (name, certificate) in pairs(wanted, ':') {
            if !present.iter().any(|domain| domain.name.eq_ignore_ascii_case(name)) {
                let params = self
                    .about_port(instance, port)
                    .set("Domain", name)
                    .set("ServerCertificateId", certificate);
                self.api.write(CREATE_DOMAIN, &params).await?;
            }
        }
        Ok(())
    }
}
