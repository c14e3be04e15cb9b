//! Owner tags: our tags, and the names that VKE's controller gives. The formats never change.

use std::borrow::Borrow;

use fairlead_cloud_client::wire::Params;
use fairlead_model::{
    CloudError, CloudResult, Digest, Fault, GroupLabel, Listener, Owner, OwnerTag, Ownership, ServiceName,
    Tags, VendorTag,
};

use crate::{Clb, api};

const PREFIX: &str = "fairlead.dev/";
const OWNER: &str = "fairlead.dev/owner";
const CLUSTER: &str = "fairlead.dev/cluster";
const LABEL: &str = "fairlead.dev/group";
const RELEASED: &str = "released-";
const VKE_PREFIXES: [&str; 2] = ["volc:vke:", "sys:vke:"];
const RESERVED: [&str; 3] = [PREFIX, "volc:", "sys:"];

const TAGS_PER_CALL: usize = 20;
/// What an instance's creation has room for, besides the owner tags.
pub const MAX_OTHER_TAGS: usize = TAGS_PER_CALL - 2;

/// Something that bears tags, by its ID.
#[derive(Clone, Copy)]
pub enum Tagged<'a> {
    Instance(&'a str),
    Listener(&'a str),
    Group(&'a str),
    Acl(&'a str),
}

impl Tagged<'_> {
    fn params(self) -> Params {
        let (kind, id) = match self {
            Self::Instance(id) => ("CLB", id),
            Self::Listener(id) => ("listener", id),
            Self::Group(id) => ("servergroup", id),
            Self::Acl(id) => ("acl", id),
        };
        Params::new().set("ResourceType", kind).list("ResourceIds", [id])
    }
}

pub fn ownership(tags: &Tags) -> Ownership {
    tags.get(OWNER).and_then(|owner_tag| Ownership::parse(owner_tag)).unwrap_or_default()
}

/// The owner of a listener, a backend group or an ACL, and a backend group's label.
pub fn read_part(
    tags: &Tags,
    name: &str,
    description: &str,
    owners: &[impl Borrow<Owner>],
) -> (Ownership, GroupLabel) {
    let recorded = recorded_ownership(tags, description);
    if recorded != Ownership::Nobody {
        let label = tags.get(LABEL).map(String::as_str).or_else(|| name.split('_').nth(3));
        return (recorded, label.unwrap_or_default().into());
    }
    // Release 0.1.0 gave its names another prefix.
    let [_, _, _, part, digits] = name.split('_').collect::<Vec<_>>()[..] else { return Default::default() };
    let is_named_for = |owner: &&Owner, fields| {
        part_name(owner, part).split('_').take(fields).skip(1).eq(name.split('_').take(fields).skip(1))
    };
    let mut owners = owners.iter().map(Borrow::borrow);
    let own = owners.clone().find(|owner| is_named_for(owner, 5)).map(|owner| owner.owner_tag);
    // After a restore, all but the digits are the same.
    let earlier = || {
        owners
            .find(|owner| name.starts_with("flb_") && is_named_for(owner, 4))
            .map(|owner| owner.owner_tag.of_a_namesake(digits))
    };
    own.or_else(earlier).map(|named| (Ownership::Untagged(named), part.into())).unwrap_or_default()
}

/// The description of a listener, a backend group or an ACL repeats its owner tag, in case the cloud shows no tags on
/// those. Releases before 0.3.0 wrote no description.
pub fn recorded_ownership(tags: &Tags, description: &str) -> Ownership {
    let released = || {
        let digests: Option<Vec<_>> =
            description.strip_prefix(RELEASED)?.split('-').map(Digest::parse).collect();
        let [cluster, subject, owner] = digests?[..] else { return None };
        Some(Ownership::Untagged(OwnerTag { cluster, subject, owner }))
    };
    match ownership(tags) {
        Ownership::Nobody => Ownership::parse(description).or_else(released).unwrap_or_default(),
        tagged => tagged,
    }
}

/// A released ACL is on no instance, and its name does not tell the cluster. So what is released keeps a note of its
/// last owner, which permits nothing but a take-over.
pub fn description(ownership: &Ownership, by: &Owner) -> String {
    let OwnerTag { cluster, subject, owner } = by.owner_tag;
    ownership.text().unwrap_or_else(|| format!("{RELEASED}{cluster}-{subject}-{owner}"))
}

/// The Service in the name of a listener or a backend group.
pub fn mentioned(name: &str) -> Option<ServiceName> {
    let [_, namespace, name, _, _] = name.split('_').collect::<Vec<_>>()[..] else { return None };
    Some(ServiceName::new(namespace, name))
}

pub fn without_owner_tags(mut tags: Tags) -> Tags {
    tags.retain(|key, _| !key.starts_with(PREFIX));
    tags
}

/// What an instance's name and tags say of VKE's controller.
pub fn vendor_tag(name: &str, tags: &Tags) -> Option<VendorTag> {
    let is_uid = |text: &&str| text.len() >= 24 && text.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
    let by_name = name.strip_prefix("k8s-").filter(is_uid).map(|uid| VendorTag::Uid(uid.to_owned()));
    let is_vkes = |key: &String| VKE_PREFIXES.iter().any(|prefix| key.starts_with(prefix));
    by_name.or_else(|| tags.keys().any(is_vkes).then_some(VendorTag::Other))
}

/// VKE's name for a Service's instance.
pub fn vendor_name(owner: &Owner) -> String {
    format!("k8s-{}", owner.uid.replace('-', ""))
}

pub fn instance_name(owner: &Owner, owner_tag: OwnerTag) -> String {
    // VKE's form has no room for a pool or a share group.
    if owner.is_plain_service(owner_tag) {
        vendor_name(owner)
    } else {
        format!("fairlead-{}", owner_tag.subject)
    }
}

pub fn subject_in_instance_name(name: &str) -> Option<Digest> {
    Digest::parse(name.strip_prefix("fairlead-")?)
}

pub fn listener_name(owner: &Owner, listener: &Listener) -> String {
    part_name(owner, format!("{}-{}", listener.protocol, listener.ports_in_name()))
}

pub fn service_port_in(listener_name: &str) -> Option<u16> {
    Listener::service_port_in(listener_name.split('_').nth(3)?)
}

/// The name of a listener, a backend group or an ACL. VKE takes those that begin with `k8s_` for its own. The
/// digits keep namesakes from two clusters or two pools apart.
pub fn part_name(owner: &Owner, part: impl std::fmt::Display) -> String {
    let digits =
        owner.pool.as_ref().map_or(owner.uid.clone(), |pool| Digest::of(&[&owner.uid, pool]).to_string());
    format!("flb_{:.40}_{:.40}_{part}_{digits:.8}", owner.namespace, owner.name)
}

pub fn of_cluster(cluster: Digest) -> Params {
    Params::new().objects("TagFilters", [Params::new().set("Key", CLUSTER).list("Values", [cluster])])
}

/// Why the cloud or our owner tags rule out one of these tags.
pub fn flaw_in(tags: &Tags) -> Option<String> {
    let is_legal = |text: &str| text.chars().all(|c| c.is_alphanumeric() || " _.:/=+-@".contains(c));
    tags.iter().find_map(|(key, value)| {
        if let Some(prefix) = RESERVED.iter().find(|prefix| key.trim().to_lowercase().starts_with(**prefix)) {
            return Some(format!("tag {key:?} is not allowed: keys that start with {prefix} are reserved"));
        }
        // A create trims them, so the tag would never match.
        if key.trim() != key || value.trim() != value {
            return Some(format!("tag {key:?}={value:?} is not allowed: remove the spaces around it"));
        }
        let allowed = "letters, digits, spaces and _.:/=+-@";
        (!is_legal(key) || !is_legal(value))
            .then(|| format!("tag {key:?}={value:?} is not allowed; allowed: {allowed}"))
    })
}

pub fn check(tags: &Tags) -> CloudResult<()> {
    flaw_in(tags).map_or(Ok(()), |flaw| Err(bad_tags(flaw)))
}

fn bad_tags(why: String) -> CloudError {
    CloudError::new(Fault::Refused, "tagging", "BadTags", why)
}

impl Clb {
    /// Empty if our owner tags are to go.
    fn owner_tags(&self, ownership: &Ownership, label: Option<&GroupLabel>) -> Tags {
        let Some(owner_tag) = ownership.text() else { return Tags::new() };
        let owner_tags = [(OWNER, owner_tag), (CLUSTER, self.cluster.to_string())];
        let label = label.map(|label| (LABEL, label.to_string()));
        owner_tags.into_iter().chain(label).map(|(key, value)| (key.to_owned(), value)).collect()
    }

    /// The parameters that tag something in the call that creates it.
    pub(crate) fn tagged(
        &self,
        owner_tag: OwnerTag,
        label: Option<&GroupLabel>,
        others: &Tags,
    ) -> CloudResult<Params> {
        check(others)?;
        let mut tags = self.owner_tags(&Ownership::Fairlead(owner_tag), label);
        let room = TAGS_PER_CALL - tags.len();
        if others.len() > room {
            return Err(bad_tags(format!(
                "there are {} tags, the provider's included; allowed: {room}",
                others.len()
            )));
        }
        tags.extend(others.clone());
        Ok(Params::new().tags("Tags", &tags))
    }

    pub(crate) async fn set_owner(
        &self,
        thing: Tagged<'_>,
        ownership: &Ownership,
        label: Option<&GroupLabel>,
    ) -> CloudResult<()> {
        match self.owner_tags(ownership, label) {
            owner_tags if owner_tags.is_empty() => {
                let keys: Vec<_> = [OWNER, CLUSTER].into_iter().chain(label.map(|_| LABEL)).collect();
                self.untag(thing, &keys).await
            }
            owner_tags => self.tag(thing, &owner_tags).await,
        }
    }

    pub(crate) async fn tag(&self, thing: Tagged<'_>, tags: &Tags) -> CloudResult<()> {
        for batch in Vec::from_iter(tags.clone()).chunks(TAGS_PER_CALL) {
            self.gateway
                .send(api::TAG, thing.params().tags("Tags", &batch.iter().cloned().collect()))
                .await?;
        }
        Ok(())
    }

    pub(crate) async fn untag(&self, thing: Tagged<'_>, keys: &[&str]) -> CloudResult<()> {
        for batch in keys.chunks(TAGS_PER_CALL) {
            self.gateway.send(api::UNTAG, thing.params().list("TagKeys", batch)).await?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const UID: &str = "5e4dbfc9-c2ae-4642-b033-5607860aef6a";

    fn service(name: &str, pool: Option<&str>) -> Owner {
        Owner::new(Digest::of(&["prod"]), "default", name, UID, pool)
    }

    #[test]
    fn the_stored_formats_are_fixed() {
        assert_eq!(
            [OWNER, CLUSTER, LABEL],
            ["fairlead.dev/owner", "fairlead.dev/cluster", "fairlead.dev/group"]
        );
        let web = service("web", None);
        assert_eq!(instance_name(&web, web.owner_tag), "k8s-5e4dbfc9c2ae4642b0335607860aef6a");
        assert_eq!(part_name(&web, "30080"), "flb_default_web_30080_5e4dbfc9");
        for name in ["flb_default_web_30080_5e4dbfc9", "k8s_default_web_30080_5e4dbfc9"] {
            assert_eq!(
                read_part(&Tags::new(), name, "", &[&web]),
                (Ownership::Untagged(web.owner_tag), "30080".into())
            );
        }
        let group =
            OwnerTag::of_share_group(web.owner_tag.cluster, "east", Some("default"), "edge", None, UID);
        assert_eq!(instance_name(&web, group), "fairlead-eca6f46756552d48");
    }

    #[test]
    fn a_description_tells_the_owner_until_a_release() {
        let web = service("web", None);
        let read = |ownership| {
            read_part(&Tags::new(), &part_name(&web, 30080), &description(ownership, &web), &[&web])
        };
        let owned = Ownership::Fairlead(web.owner_tag);
        assert_eq!(read(&owned), (owned.clone(), "30080".into()));
        assert_eq!(read(&Ownership::Nobody), (Ownership::Untagged(web.owner_tag), "30080".into()));
    }

    #[test]
    fn a_tag_has_spaces_only_inside() {
        let flaw = |value: &str| flaw_in(&[("team".into(), value.into())].into());
        assert_eq!(flaw("a b"), None);
        assert!(flaw("a ").unwrap().contains("spaces"));
    }

    #[test]
    fn the_longest_name_fits() {
        let long = Owner { namespace: "n".repeat(63), ..service(&"s".repeat(63), None) };
        assert_eq!(part_name(&long, "x".repeat(32)).len(), 127);
    }

    #[test]
    fn only_a_name_of_vkes_form_is_its_tag() {
        let web = service("web", None);
        assert!(vendor_tag(&vendor_name(&web), &Tags::new()).unwrap().names(&web));
        for name in ["k8s-cafe", "k8s-ingress-for-the-whole-company", "web"] {
            assert_eq!(vendor_tag(name, &Tags::new()), None, "{name}");
        }
    }
}
