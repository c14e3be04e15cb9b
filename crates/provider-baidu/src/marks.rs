//! Our marks and CCE's. They are stored in the cloud, so their formats can never change.

use fairlead_cloud_client::SettingsError;
use fairlead_model::{
    Claimant, CloudError, CloudResult, Fault, GroupLabel, Holder, Mark, Reuse, ServiceName, Tags, VendorMark,
    options::Kind,
};

const OWNER: &str = "fairlead.dev/owner";
const CLUSTER: &str = "fairlead.dev/cluster";
const CCE_CREATED: &str = "cce-created";
const CCE_USER: &str = "cce-resource-name";

/// Takes the place of a mark, since an empty description may mean "no change".
const RELEASED: &str = "released";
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

    pub fn holder(&self, tags: &Tags) -> Holder {
        let ours = tags.get(OWNER).and_then(|text| Holder::parse(text));
        let creator = |value: &String| Holder::Vendor(self.service(value).unwrap_or(VendorMark::Other));
        ours.or_else(|| tags.get(CCE_CREATED).map(creator)).unwrap_or_default()
    }

    pub fn reuse(&self, tags: &Tags) -> Reuse {
        match tags.get(CCE_USER) {
            None => Reuse::Open,
            Some(user) if *user == self.0 => Reuse::Flagged,
            Some(user) => self.service(user).map_or_else(
                || Reuse::Refused(format!("its {CCE_USER} tag, {user:?}, names another cluster")),
                Reuse::Reserved,
            ),
        }
    }

    fn service(&self, value: &str) -> Option<VendorMark> {
        value.strip_prefix(&self.service_value("")).map(|uid| VendorMark::Uid(uid.to_owned()))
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

    /// Gives a BLB's tags the marks of `holder`, and CCE's where its controller would have them.
    pub fn mark_instance(&self, tags: &mut Tags, holder: &Holder, by: &Claimant) {
        mark(tags, holder);
        match holder {
            Holder::Fairlead(mark) if by.is_plain_service(*mark) => {
                tags.extend([CCE_CREATED, CCE_USER].map(|key| (key.to_owned(), self.service_value(&by.uid))));
            }
            Holder::Retained { .. } => tags.retain(|key, _| key != CCE_CREATED && key != CCE_USER),
            _ => {}
        }
    }

    /// A released EIP gets CCE's tag, as its BLB has. A later take-over would otherwise take it for the
    /// user's, and leave it behind.
    pub fn mark_address(&self, tags: &mut Tags, from: &Holder, to: &Holder, by: &Claimant) {
        mark(tags, to);
        match to {
            Holder::Nobody if from.mark().is_some_and(|mark| by.is_plain_service(mark)) => {
                tags.insert(CCE_CREATED.into(), self.service_value(&by.uid));
            }
            Holder::Retained { .. } => drop(tags.remove(CCE_CREATED)),
            _ => {}
        }
    }

    pub fn instance_name(&self, mark: Mark, by: &Claimant) -> String {
        if !by.is_plain_service(mark) {
            return mark.to_string();
        }
        format!("CCE/SVC/{}/{}/{}", self.0, by.namespace, by.name).chars().take(LONGEST_NAME).collect()
    }

    /// The pairs that name one owner, and so are of no use after it.
    pub fn personal(&self, tags: &Tags) -> Tags {
        let personal = |key: &str, value: &str| match key {
            OWNER => Holder::parse(value).is_some_and(|holder| holder.mark().is_some()),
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
pub fn made_for(tags: &Tags, who: &Claimant) -> bool {
    tags.get(CCE_CREATED).is_some_and(|value| value.rsplit('/').next() == Some(&who.uid))
}

/// Sets or removes our own two tags.
pub fn mark(tags: &mut Tags, holder: &Holder) {
    tags.retain(|key, _| key != OWNER && key != CLUSTER);
    if let Holder::Fairlead(Mark { cluster, .. }) | Holder::Retained { cluster, .. } = holder {
        tags.insert(CLUSTER.into(), cluster.to_string());
        tags.extend(holder.text().map(|text| (OWNER.into(), text)));
    }
}

pub fn is_reserved(key: &str) -> bool {
    let key = key.trim().to_ascii_lowercase();
    key.starts_with("fairlead.dev/") || key == CCE_CREATED || key == CCE_USER
}

/// Refuses users' tags that would forge or clobber a mark.
pub fn refuse_reserved<'k>(keys: impl IntoIterator<Item = &'k String>) -> CloudResult<()> {
    keys.into_iter().find(|key| is_reserved(key)).map_or(Ok(()), |key| {
        let message =
            format!("the key {key:?} is kept for ownership marks; remove it from the provider's tags");
        Err(CloudError::new(Fault::Refused, "tags", "ReservedTag", message))
    })
}

pub fn listener_description(holder: &Holder) -> String {
    holder.text().unwrap_or_else(|| RELEASED.into())
}

/// Only for people to read, and unique on its BLB.
pub fn group_name(mark: Mark, label: &GroupLabel) -> String {
    format!("{label}-{}", mark.owner)
}

pub fn group_description(holder: &Holder, label: &GroupLabel) -> String {
    holder.text().map_or_else(|| RELEASED.into(), |mark| format!("{mark}/{label}"))
}

pub fn read_group(description: &str) -> (Holder, GroupLabel) {
    let parts = description.split_once('/');
    parts.and_then(|(mark, label)| Some((Holder::parse(mark)?, label.into()))).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use fairlead_model::Digest;

    use super::*;

    const UID: &str = "5e4dbfc9-c2ae-4642-b033-5607860aef6a";
    const MARK: &str = "fl1-60fa1c1686ac7eba-7c3743ff1c95013a-29720ff21a12561e";

    fn web(pool: Option<&str>) -> Claimant {
        Claimant::new(Digest::of(&["prod"]), "default", "web", UID, pool)
    }

    fn cluster() -> Cluster {
        Cluster::new("cce-abc12345").unwrap()
    }

    fn marked(holder: &Holder, by: &Claimant) -> Tags {
        let mut tags = Tags::new();
        cluster().mark_instance(&mut tags, holder, by);
        tags
    }

    #[test]
    fn the_stored_formats_are_fixed() {
        let (web, label) = (web(None), GroupLabel::from("tcp-80-nodes-30080"));
        let (holder, own) = (Holder::Fairlead(web.mark), format!("cce-abc12345/Service/UID/{UID}"));
        let expected = [
            ("cce-created", own.as_str()),
            ("cce-resource-name", &own),
            ("fairlead.dev/cluster", "60fa1c1686ac7eba"),
            ("fairlead.dev/owner", MARK),
        ];
        assert_eq!(marked(&holder, &web), expected.map(|(key, value)| (key.into(), value.into())).into());
        assert_eq!(cluster().instance_name(web.mark, &web), "CCE/SVC/cce-abc12345/default/web");
        assert_eq!(listener_description(&holder), MARK);
        assert_eq!(group_name(web.mark, &label), "tcp-80-nodes-30080-29720ff21a12561e");
        assert_eq!(group_description(&holder, &label), format!("{MARK}/tcp-80-nodes-30080"));
        assert_eq!(read_group(&group_description(&holder, &label)), (holder, label));
    }

    #[test]
    fn a_pool_or_a_share_group_gets_none_of_cces_tags() {
        let (pooled, plain) = (web(Some("east")), web(None));
        let group = Mark::of_group(plain.mark.cluster, "bj", None, "edge", None, UID);
        for (mark, by) in [(pooled.mark, &pooled), (group, &plain)] {
            assert!(marked(&Holder::Fairlead(mark), by).keys().eq([CLUSTER, OWNER]));
        }
    }

    #[test]
    fn a_cluster_whose_id_begins_like_ours_is_another() {
        for value in ["cce-abc123456".to_owned(), format!("cce-abc123456/Service/UID/{UID}")] {
            let tags = Tags::from([CCE_CREATED, CCE_USER].map(|key| (key.to_owned(), value.clone())));
            assert_eq!(cluster().holder(&tags), Holder::Vendor(VendorMark::Other));
            assert!(matches!(cluster().reuse(&tags), Reuse::Refused(_)));
        }
    }

    #[test]
    fn the_cluster_id_must_fit_in_a_tag() {
        assert_eq!(Cluster::new(&"c".repeat(16)).unwrap().service_value(UID).len(), 65);
        assert!(Cluster::new(&"c".repeat(17)).is_err());
    }
}
