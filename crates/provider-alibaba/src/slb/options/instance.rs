//! Options of the instance.

use fairlead_model::options::{Kind, Role, Row};

use super::{
    BANDWIDTH, CHARGE_TYPE, DELETE_PROTECTION, INSTANCE_CHARGE_TYPE, IP, IP_VERSION, MODIFICATION_PROTECTION,
    NAME, NETWORK_TYPE, SPEC, VSWITCH,
};

const INSTANCE_NAME: Kind = Kind::text(
    r"[A-Za-z\x{4e00}-\x{9fff}][A-Za-z0-9\x{4e00}-\x{9fff}._-]{0,79}",
    "1 to 80 letters, Chinese characters, digits and ._-, beginning with a letter or a Chinese character",
);
const SPECS: Kind = Kind::Choice(&[
    "slb.s1.small",
    "slb.s2.small",
    "slb.s2.medium",
    "slb.s3.small",
    "slb.s3.medium",
    "slb.s3.large",
    "slb.s4.large",
    "slb.lcu.elastic",
]);
const TAG: Kind = Kind::text(
    r"[^=\x00-\x1f\x7f]{1,64}(=[^\x00-\x1f\x7f]{0,128})?",
    "key=value or key, with a key of up to 64 characters and a value of up to 128",
);
/// An instance holds 20 tags, and our owner tags and the vendor's tags take four.
const TAGS: Kind = Kind::List { of: &TAG, max: 16 };

pub const ROWS: &[Row] = &[
    Row::instance(NAME, INSTANCE_NAME, "The instance's name. Unset: `a` and the first 31 digits of the Service's UID.")
        .default("")
        .field("LoadBalancerName"),
    Row::instance(VSWITCH, Kind::ID, "The vSwitch of an intranet instance. Unset: the first of the provider's subnets that has room.")
        .field("VSwitchId")
        .immutable(),
    Row::instance(NETWORK_TYPE, Kind::Choice(&["vpc", "classic"]), "With classic, an intranet instance is put in no vSwitch.")
        .field("NetworkType")
        .immutable(),
    Row::instance(IP, Kind::Ip, "The address of an intranet instance, from the range of its vSwitch.")
        .field("Address")
        .immutable(),
    Row::instance(IP_VERSION, Kind::Choice(&["ipv4", "ipv6"]), "The IP version of the address. IPv6 is for internet instances only.")
        .default("ipv4")
        .field("AddressIPVersion")
        .immutable(),
    Row::instance("master-zoneid", Kind::ID, "The primary zone.").field("MasterZoneId").immutable(),
    Row::instance("slave-zoneid", Kind::ID, "The standby zone.").field("SlaveZoneId").immutable(),
    Row::instance(INSTANCE_CHARGE_TYPE, Kind::Choice(&["PayByCLCU", "PayBySpec"]), "Billing by use or by size. PayBySpec is off sale since June 2025: the cloud may refuse it for a new instance, and an instance that leaves it cannot go back.")
        .default("PayByCLCU")
        .keep_on_removal()
        .field("InstanceChargeType"),
    Row::instance(SPEC, SPECS, "The size of the instance. One that is PayBySpec already needs no instance-charge-type for it.")
        .default("slb.s1.small")
        .only_when(INSTANCE_CHARGE_TYPE, &["PayBySpec"])
        .field("LoadBalancerSpec"),
    Row::instance(CHARGE_TYPE, Kind::Choice(&["paybytraffic", "paybybandwidth"]), "How internet traffic is billed; paybybandwidth needs a PayBySpec instance. A change applies at the next midnight.")
        .default("paybytraffic")
        .field("InternetChargeType"),
    Row::instance(BANDWIDTH, Kind::int(1, 5000), "The bandwidth that is paid for, in Mbit/s.")
        .only_when(CHARGE_TYPE, &["paybybandwidth"])
        .field("Bandwidth"),
    Row::instance(DELETE_PROTECTION, Kind::SWITCH, "Guards against deletion in the console and the API, but not against deleting the Service.")
        .default("on")
        .field("DeleteProtection"),
    Row::instance(MODIFICATION_PROTECTION, Kind::Choice(&["ConsoleProtection", "NonProtection"]), "Whether the console refuses to edit the instance.")
        .default("ConsoleProtection")
        .field("ModificationProtectionStatus"),
    Row::core("additional-resource-tags", Role::Tags, TAGS, "Tags for the instance. Those that others added are left alone."),
];
