//! The zones of an instance, as `zone:vswitch[:private address[:EIP]],...`.

use fairlead_cloud_client::wire::{Params, numbered_pages};
use fairlead_model::{CloudResult, Fault, options::items};

use super::{
    Nlb,
    api::{CREATE_INSTANCE, DESCRIBE_ZONES, VPC_LIST_VSWITCHES},
    options::TABLE,
    wire,
};

pub const OPTION: &str = "zone-maps";
pub const MOST: usize = 10;
/// One for clients, and two from which the instance reaches backends.
const ADDRESSES_PER_ZONE: usize = 3;
const FIELDS: [&str; 4] = ["ZoneId", "VSwitchId", "PrivateIPv4Address", "AllocationId"];

/// The values of [`FIELDS`] for each zone. One that is left to the cloud is empty.
pub fn parse(text: &str) -> impl Iterator<Item = [&str; 4]> {
    items(text).map(|item| {
        let mut parts = item.split(':').map(str::trim);
        FIELDS.map(|_| parts.next().unwrap_or_default())
    })
}

pub fn eips(text: &str) -> Vec<&str> {
    parse(text).map(|[.., eip]| eip).filter(|eip| !eip.is_empty()).collect()
}

pub fn text(zones: &[wire::Zone]) -> String {
    let item = |zone: &wire::Zone| {
        let addresses = zone.addresses.first();
        let private = addresses.and_then(|it| it.private).map(|ip| ip.to_string()).unwrap_or_default();
        format!("{}:{}:{private}:{}", zone.id, zone.vswitch, addresses.map_or("", |it| &it.eip))
    };
    zones.iter().map(item).collect::<Vec<_>>().join(",")
}

/// An address that the annotation leaves to the cloud may be any.
pub fn is_met_by(wanted: &str, actual: &str) -> bool {
    let has = |wanted: [&str; 4]| {
        parse(actual)
            .any(|actual| wanted.iter().zip(actual).all(|(part, now)| part.is_empty() || *part == now))
    };
    parse(wanted).count() == parse(actual).count() && parse(wanted).all(has)
}

pub fn with_zones(params: Params, text: &str) -> Params {
    let mapping = |zone: [&str; 4]| {
        Params::new().all(FIELDS.into_iter().zip(zone).filter(|(_, value)| !value.is_empty()))
    };
    params.objects("ZoneMappings", parse(text).map(mapping))
}

impl Nlb {
    /// In each zone where NLB is sold, the first of the provider's vSwitches that has room.
    pub(super) async fn default_zones(&self) -> CloudResult<String> {
        let mut known = self.default_zones.lock().await;
        if let Some(zones) = &*known {
            return Ok(zones.clone());
        }
        let sold: wire::Page<wire::Zone> = self.api.call(DESCRIBE_ZONES, &self.params()).await?;
        let all = self.all_vswitches().await?;
        let mut chosen: Vec<&wire::VSwitch> = Vec::new();
        for vswitch in self.vswitches.iter().filter_map(|id| all.iter().find(|it| it.id == *id)) {
            let has_room = vswitch.free_addresses.is_none_or(|free| free >= ADDRESSES_PER_ZONE);
            let is_sold = sold.items.iter().any(|zone| zone.id == vswitch.zone);
            if has_room && is_sold && chosen.iter().all(|other| other.zone != vswitch.zone) {
                chosen.push(vswitch);
            }
        }
        if chosen.len() < sold.items.len().clamp(1, 2) {
            let advice = format!(
                "an instance needs vSwitches with room in two zones that have NLB; list them in the provider's network.subnetIds, or set {}",
                TABLE.key(OPTION)
            );
            return Err(CREATE_INSTANCE.error(Fault::Refused, "TooFewZones", advice));
        }
        let zones = chosen.iter().take(MOST).map(|it| format!("{}:{}", it.zone, it.id));
        Ok(known.insert(zones.collect::<Vec<_>>().join(",")).clone())
    }

    async fn all_vswitches(&self) -> CloudResult<Vec<wire::VSwitch>> {
        let page = |number| async move {
            let params = self
                .params()
                .set("VpcId", &self.network.vpc_id)
                .set("PageNumber", number)
                .set("PageSize", 50);
            let page: wire::VSwitches = self.network.vpc.call(VPC_LIST_VSWITCHES, &params).await?;
            Ok((page.v_switches, page.total_count))
        };
        numbered_pages(VPC_LIST_VSWITCHES, page).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_zones_must_agree_in_all_that_the_annotation_says() {
        let actual = "a:vsw-1:10.0.0.1:eip-1,b:vsw-2:10.0.1.1:eip-2";
        for met in ["b:vsw-2,a:vsw-1", "a:vsw-1::eip-1,b:vsw-2:10.0.1.1"] {
            assert!(is_met_by(met, actual), "{met}");
        }
        for unmet in ["a:vsw-1", "a:vsw-1,b:vsw-3", "a:vsw-1::eip-9,b:vsw-2", "a:vsw-1,b:vsw-2,c:vsw-3"] {
            assert!(!is_met_by(unmet, actual), "{unmet}");
        }
    }
}
