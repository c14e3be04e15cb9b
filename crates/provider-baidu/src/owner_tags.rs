//! Our owner tags and CCE's tags. They are stored in the cloud, so their formats can never change.

use fairlead_cloud_client::SettingsError;
use fairlead_model::{
    CloudError, CloudResult, Digest, Fault, GroupLabel, Listener, Owner, OwnerTag, Ownership, Reuse,
    ServiceName, Tags, VendorTag, options::Kind,
};

const OWNER: &str = "fairlead.dev/owner";
const CLUSTER: &str = "fairlead.dev/cluster";
const CCE_CREATED: &str = "cce-created";
const CCE_USER: &str = "cce-resource-name";

/// Takes the place of an owner tag, since an empty description may mean "no change".
pub const RELEASED: &str = "released";
const LONGEST_NAME: usize = 65;

/// The cluster as CCE's tags name it.
pub struct Cluster(String);

impl Cluster {
    pub fn new(id: &str) -> Result<Self, SettingsError> {
        // A tag value has 65 characters, and `/Service/UID/<UID>` takes 49.
        const ID: Kind = Kind::text("[A-Za-z0-9_.-]{1,16}", "1 to 16 letters, digits and _.-");
        ID.canonical(id).map(Self).ok_or_else(|| {
            SettingsError::new("vendorClusterId", format!("must be {}, to fit in a tag", ID.allowed()))
        })
    }

    pub fn ownership(&self, tags: &Tags) -> Ownership {
        let ours = tags.get(OWNER).and_then(|text| Ownership::parse(text));
        let creator = |value: &String| Ownership::Vendor(self.service(value).unwrap_or(VendorTag::Other));
        ours.or_else(|| tags.get(CCE_CREATED).map(creator)).unwrap_or_default()
    }

    pub fn reuse(&self, tags: &Tags) -> Reuse {
        match tags.get(CCE_USER) {
            None => Reuse::Unflagged,
            Some(user) if *user == self.0 => Reuse::Flagged,
            Some(user) => self.service(user).map_or_else(
                || Reuse::Refused(format!("its {CCE_USER} tag, {user:?}, names another cluster")),
                Reuse::Reserved,
            ),
        }
    }

    fn service(&self, value: &str) -> Option<VendorTag> {
        value.strip_prefix(&self.service_value("")).map(|uid| VendorTag::Uid(uid.to_owned()))
    }

    fn service_value(&self, uid: &str) -> String {
        format!("{}/Service/UID/{uid}", self.0)
    }

    pub fn flag(&self, tags: &mut Tags, on: bool) {
        if on {
            tags.insert(CCE_USER.into(), self.0.clone());
        } else {
            tags.remove(CCE_USER);
        }
    }

    /// Sets the owner tags of `ownership` among a BLB's tags, and CCE's tags where its controller would.
    pub fn set_instance_owner(&self, tags: &mut Tags, ownership: &Ownership, by: &Owner) {
        owner_tag(tags, ownership);
        match ownership {
            Ownership::Fairlead(owner_tag) if by.is_plain_service(*owner_tag) => {
                tags.extend([CCE_CREATED, CCE_USER].map(|key| (key.to_owned(), self.service_value(&by.uid))));
            }
            Ownership::Retained { .. } => tags.retain(|key, _| key != CCE_CREATED && key != CCE_USER),
            _ => {}
        }
    }

    /// A released EIP gets CCE's tag, as its BLB has. A later take-over would otherwise take it for the
    /// user's, and leave it behind.
    pub fn set_address_owner(&self, tags: &mut Tags, from: &Ownership, to: &Ownership, by: &Owner) {
        owner_tag(tags, to);
        match to {
            Ownership::Nobody if from.owner_tag().is_some_and(|owner_tag| by.is_plain_service(owner_tag)) => {
                tags.insert(CCE_CREATED.into(), self.service_value(&by.uid));
            }
            Ownership::Retained { .. } => drop(tags.remove(CCE_CREATED)),
            _ => {}
        }
    }

    pub fn instance_name(&self, owner_tag: OwnerTag, by: &Owner) -> String {
        if !by.is_plain_service(owner_tag) {
            return owner_tag.to_string();
        }
        format!("CCE/SVC/{}/{}/{}", self.0, by.namespace, by.name).chars().take(LONGEST_NAME).collect()
    }

    /// The pairs that name one owner, and so are of no use after it.
    pub fn personal(&self, tags: &Tags) -> Tags {
        let personal = |key: &str, value: &str| match key {
            OWNER => Ownership::parse(value).is_some_and(|ownership| ownership.owner_tag().is_some()),
            CCE_CREATED | CCE_USER => self.service(value).is_some(),
            _ => false,
        };
        let mut tags = tags.clone();
        tags.retain(|key, value| personal(key, value));
        tags
    }
}

/// Whether the text of a reply has one of our tags, or CCE's.
pub fn appears_in(text: &str) -> bool {
    [OWNER, CLUSTER, CCE_CREATED].iter().any(|key| text.contains(key))
}

/// The Service in the default name of a BLB.
pub fn mentioned(name: &str) -> Option<ServiceName> {
    match name.split('/').collect::<Vec<_>>()[..] {
        ["CCE", "SVC", _, namespace, name] => Some(ServiceName::new(namespace, name)),
        _ => None,
    }
}

/// The cluster that CCE's tags name.
pub fn cce_cluster(tags: &Tags) -> Option<String> {
    tags.get(CCE_CREATED).or(tags.get(CCE_USER))?.split('/').next().map(str::to_owned)
}

/// Whether CCE's tag names this Service, in whichever cluster.
pub fn made_for(tags: &Tags, owner: &Owner) -> bool {
    tags.get(CCE_CREATED).is_some_and(|value| value.rsplit('/').next() == Some(&owner.uid))
}

/// Sets or removes our own two tags.
pub fn owner_tag(tags: &mut Tags, ownership: &Ownership) {
    tags.retain(|key, _| key != OWNER && key != CLUSTER);
    if let Ownership::Fairlead(OwnerTag { cluster, .. }) | Ownership::Retained { cluster, .. } = ownership {
        tags.insert(CLUSTER.into(), cluster.to_string());
        tags.extend(ownership.text().map(|text| (OWNER.into(), text)));
    }
}

pub fn is_reserved(key: &str) -> bool {
    let key = key.trim().to_ascii_lowercase();
    key.starts_with("fairlead.dev/") || key == CCE_CREATED || key == CCE_USER
}

/// Refuses users' tags that would forge or clobber an owner tag.
pub fn refuse_reserved<'k>(keys: impl IntoIterator<Item = &'k String>) -> CloudResult<()> {
    keys.into_iter().find(|key| is_reserved(key)).map_or(Ok(()), |key| {
        let message = format!("the key {key:?} is kept for owner tags; remove it from the provider's tags");
        Err(CloudError::new(Fault::Refused, "tags", "ReservedTag", message))
    })
}

/// The owner tag, or after a release `released-<subject>`. For an automatic port, the ports follow after a slash.
pub fn listener_description(listener: &Listener, by: &Owner) -> String {
    let owner = listener.ownership.text().unwrap_or_else(|| format!("{RELEASED}-{}", by.owner_tag.subject));
    if listener.service_port.is_some() { format!("{owner}/{}", listener.ports_in_name()) } else { owner }
}

/// Sets all that [`listener_description`] wrote. Releases before 0.3.0 wrote `released` alone.
pub fn read_listener_description(description: &str, listener: &mut Listener) {
    let (owner, ports) = description.split_once('/').unwrap_or((description, ""));
    listener.ownership = Ownership::parse(owner).unwrap_or_default();
    listener.service_port = Listener::service_port_in(ports);
    listener.subject_in_name =
        owner.strip_prefix(RELEASED).and_then(|rest| Digest::parse(rest.strip_prefix('-')?));
}

/// Unique on its BLB. After a release it still tells whose the group was.
pub fn group_name(owner_tag: OwnerTag, label: &GroupLabel) -> String {
    format!("{label}-{}", owner_tag.owner)
}

pub fn group_description(ownership: &Ownership, label: &GroupLabel) -> String {
    ownership.text().map_or_else(|| RELEASED.into(), |owner_tag| format!("{owner_tag}/{label}"))
}

/// The owner of a released group, and its label. A restore changes the UID in the owner tag and not the group's name, so
/// `listeners` are the ones that lead to the group, whose descriptions tell the Service too.
pub fn released_group(
    name: &str,
    description: &str,
    listeners: &[&Listener],
    owner_tag: OwnerTag,
) -> Option<(Ownership, GroupLabel)> {
    let (label, owner) = name.rsplit_once('-').filter(|_| description == RELEASED)?;
    let is_its = Digest::parse(owner)? == owner_tag.owner
        || listeners.iter().any(|it| it.subject_in_name == Some(owner_tag.subject));
    is_its.then(|| (Ownership::Untagged(owner_tag), label.into()))
}

pub fn read_group(description: &str) -> (Ownership, GroupLabel) {
    let parts = description.split_once('/');
    parts
        .and_then(|(owner_tag, label)| Some((Ownership::parse(owner_tag)?, label.into())))
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use fairlead_model::Digest;

    use super::*;

    const UID: &str = "5e4dbfc9-c2ae-4642-b033-5607860aef6a";
    const OWNER_TAG: &str = "fl1-60fa1c1686ac7eba-7c3743ff1c95013a-29720ff21a12561e";

    fn web(pool: Option<&str>) -> Owner {
        Owner::new(Digest::of(&["prod"]), "default", "web", UID, pool)
    }

    fn cluster() -> Cluster {
        Cluster::new("cce-abc12345").unwrap()
    }

    fn tagged(ownership: &Ownership, by: &Owner) -> Tags {
        let mut tags = Tags::new();
        cluster().set_instance_owner(&mut tags, ownership, by);
        tags
    }

    #[test]
    fn the_stored_formats_are_fixed() {
        let (web, label) = (web(None), GroupLabel::from("tcp-80-nodes-30080"));
        let (ownership, own) =
            (Ownership::Fairlead(web.owner_tag), format!("cce-abc12345/Service/UID/{UID}"));
        let expected = [
            ("cce-created", own.as_str()),
            ("cce-resource-name", &own),
            ("fairlead.dev/cluster", "60fa1c1686ac7eba"),
            ("fairlead.dev/owner", OWNER_TAG),
        ];
        assert_eq!(tagged(&ownership, &web), expected.map(|(key, value)| (key.into(), value.into())).into());
        assert_eq!(cluster().instance_name(web.owner_tag, &web), "CCE/SVC/cce-abc12345/default/web");
        let listener = Listener::new(80, fairlead_model::Protocol::Tcp, ownership.clone());
        assert_eq!(listener_description(&listener, &web), OWNER_TAG);
        assert_eq!(group_name(web.owner_tag, &label), "tcp-80-nodes-30080-29720ff21a12561e");
        assert_eq!(group_description(&ownership, &label), format!("{OWNER_TAG}/tcp-80-nodes-30080"));
        assert_eq!(read_group(&group_description(&ownership, &label)), (ownership, label));
    }

    #[test]
    fn a_pool_or_a_share_group_gets_none_of_cces_tags() {
        let (pooled, plain) = (web(Some("east")), web(None));
        let group = OwnerTag::of_share_group(plain.owner_tag.cluster, "bj", None, "edge", None, UID);
        for (owner_tag, by) in [(pooled.owner_tag, &pooled), (group, &plain)] {
            assert!(tagged(&Ownership::Fairlead(owner_tag), by).keys().eq([CLUSTER, OWNER]));
        }
    }

    #[test]
    fn a_cluster_whose_id_begins_like_ours_is_another() {
        for value in ["cce-abc123456".to_owned(), format!("cce-abc123456/Service/UID/{UID}")] {
            let tags = Tags::from([CCE_CREATED, CCE_USER].map(|key| (key.to_owned(), value.clone())));
            assert_eq!(cluster().ownership(&tags), Ownership::Vendor(VendorTag::Other));
            assert!(matches!(cluster().reuse(&tags), Reuse::Refused(_)));
        }
    }

    #[test]
    fn the_cluster_id_must_fit_in_a_tag() {
        assert_eq!(Cluster::new(&"c".repeat(16)).unwrap().service_value(UID).len(), 65);
        assert!(Cluster::new(&"c".repeat(17)).is_err());
    }
}
