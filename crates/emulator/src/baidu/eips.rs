//! Elastic addresses. The API knows one by its address, and every change to it takes a while.

use std::net::IpAddr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::balancers::Balancer;
use super::conventions::{DONE, NAME, named, page, require_token};
use super::tags::Tags;
use super::{Blb, VERSION, errors};
use crate::kit::{
    Action, Api, Attribute, Attributes, Context, Deadline, Params, Reply, Result, Rule, Staged, Tables, View,
    wire,
};
use crate::{Cloud, Quota, Switch, snapshot};

const SHOWN: &[Attribute] = &[
    NAME,
    Attribute::new("bandwidthInMbps", Rule::Int(1, 5000)).required(),
    Attribute::new("paymentTiming", Rule::OneOf(&["Postpaid", "Prepaid"]))
        .required()
        .sent_as("billing.paymentTiming"),
    Attribute::new("billingMethod", Rule::OneOf(&["ByTraffic", "ByBandwidth"]))
        .or("ByBandwidth")
        .sent_as("billing.billingMethod"),
    Attribute::new("routeType", Rule::OneOf(&["BGP", "BGP_S"])).or("BGP"),
    Attribute::new("deleteProtect", Rule::Bool).or("false"),
];
const MONTHS: Attribute = Attribute::new(
    "reservationLength",
    Rule::IntCheck(|months| matches!(months, 1..=9 | 12 | 24 | 36), "1 to 9, 12, 24 or 36"),
)
.sent_as("billing.reservation.reservationLength");
const TIME_UNIT: Attribute = Attribute::new("reservationTimeUnit", Rule::OneOf(&["Month", "month"]))
    .sent_as("billing.reservation.reservationTimeUnit");
const AT_CREATION: Tables = &[SHOWN, &[MONTHS, TIME_UNIT, Attribute::new("resourceGroupId", Rule::Any)]];

pub(super) const API: Api<Blb> = Api {
    name: VERSION,
    common: "",
    actions: &[
        idempotent!("CreateEip", "clientToken tags.N.tagKey tags.N.tagValue", create).with(AT_CREATION),
        Action::read(
            "ListEip",
            "eip name status instanceType instanceId marker maxKeys",
            |blb, params, cx| list(blb, params, cx),
        ),
        idempotent!("BindEip", "clientToken eip instanceType instanceId", bind),
        idempotent!("UnBindEip", "clientToken eip", unbind),
        idempotent!("ResizeEip", "clientToken eip newBandwidthInMbps", resize),
        idempotent!("DeleteEip", "clientToken eip releaseToRecycle", release),
        // It has no route, so only the console reaches it.
        Action::write("SetEipStatus", "eip status", set_status),
    ],
};

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Creating,
    Available,
    Binding,
    Binded,
    Unbinding,
    Updating,
    Paused,
    Unavailable,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Eip {
    pub id: String,
    pub address: IpAddr,
    pub tags: Tags,
    attributes: Attributes,
    status: Staged<Status>,
    /// Shown in place of the status. The binding stays.
    #[serde(default)]
    trouble: Option<Status>,
    /// The balancer that it was bound to last.
    balancer_id: String,
    hidden_until: Deadline,
    created: Timestamp,
}

impl Eip {
    pub fn is_visible(&self, cx: &Context) -> bool {
        !cx.is_before(self.hidden_until)
    }

    pub fn snapshot(&self, view: &View) -> snapshot::Eip {
        snapshot::Eip {
            cloud: Cloud::BaiduBlb,
            account: view.account.to_owned(),
            id: self.id.clone(),
            name: self.attributes.text("name").to_owned(),
            description: String::new(),
            tags: self.tags.current().clone(),
            address: self.address,
            instance_id: self.holder(view.now).map(str::to_owned),
            attributes: self.attributes.0.clone(),
        }
    }

    /// The balancer, from the start of binding to the end of unbinding.
    fn holder(&self, now: Instant) -> Option<&str> {
        let is_held = self.status.finally() == Status::Binded || self.status.at(now) == Status::Unbinding;
        is_held.then_some(&self.balancer_id)
    }

    fn expect(&self, wanted: Status, cx: &Context) -> Result<()> {
        if self.status.finally() == wanted {
            return Ok(());
        }
        let state = if wanted == Status::Available { "bound" } else { "not bound" };
        Err(errors::conflict(format!("The EIP {} is {state}.", self.address), cx))
    }

    fn is_prepaid(&self) -> bool {
        self.attributes.is("paymentTiming", "Prepaid")
    }

    fn is_protected(&self) -> bool {
        self.is_prepaid() || self.attributes.is("deleteProtect", "true")
    }

    fn to_json(&self, now: Instant) -> Value {
        let holder = self.holder(now);
        let own = json!({
            "eip": self.address, "eipId": self.id, "status": self.trouble.unwrap_or(self.status.at(now)), "eipInstanceType": "normal",
            "instanceType": holder.map_or("", |_| "BLB"), "instanceId": holder.unwrap_or_default(),
            "tags": self.tags.to_json(now), "createTime": self.created,
        });
        wire::merge(own, self.attributes.to_json(&[SHOWN]))
    }
}

impl Blb {
    /// The EIP that a balancer has, is getting or is losing.
    pub(super) fn eip_of(&self, balancer: &Balancer, now: Instant) -> Option<IpAddr> {
        let eip = self.eips.get(&balancer.eip?)?;
        (eip.holder(now)? == balancer.id).then_some(eip.address)
    }

    pub(super) fn public_address(&self, balancer: &Balancer, now: Instant) -> Option<IpAddr> {
        let eip = self.eips.get(&self.eip_of(balancer, now)?)?;
        (eip.status.at(now) != Status::Binding).then_some(eip.address)
    }

    pub(super) fn bindable(&mut self, address: &str, cx: &Context) -> Result<IpAddr> {
        let eip = self.idle_eip(address, cx)?;
        eip.expect(Status::Available, cx).map(|()| eip.address)
    }

    pub(super) fn bind(&mut self, address: IpAddr, balancer_id: &str, done: Deadline) {
        if let (Some(eip), Some(balancer)) =
            (self.eips.get_mut(&address), self.balancers.get_mut(balancer_id))
        {
            balancer_id.clone_into(&mut eip.balancer_id);
            eip.status = Staged::new(Status::Binding, done, Status::Binded);
            balancer.eip = Some(address);
        }
    }

    /// What becomes of an EIP when its balancer is deleted.
    pub(super) fn orphan(&mut self, address: IpAddr, cx: &Context) {
        let Some(eip) = self.eips.get_mut(&address) else { return };
        if cx.is_on(Switch::BlbDeleteReleasesEip)
            && eip.status.finally() == Status::Binded
            && !eip.is_protected()
        {
            self.discard(address, cx);
        } else {
            eip.status = Staged::new(Status::Unbinding, cx.after(cx.settings.settle), Status::Available);
        }
    }

    fn discard(&mut self, address: IpAddr, cx: &Context) {
        if let Some(eip) = self.eips.remove(&address) {
            self.let_go(&eip.tags, cx);
        }
    }

    fn idle_eip(&mut self, address: &str, cx: &Context) -> Result<&mut Eip> {
        let eip = address.parse().ok().and_then(|address| self.eips.get_mut(&address));
        let eip = eip.filter(|eip| eip.is_visible(cx)).ok_or_else(|| errors::no_instance(address, cx))?;
        if !cx.is_console() && eip.status.at(cx.now) != eip.status.finally() {
            return Err(errors::busy(address));
        }
        Ok(eip)
    }

    /// The EIP in the path of a write.
    fn addressed_eip(&mut self, params: &Params, cx: &Context) -> Result<&mut Eip> {
        require_token(params, cx)?;
        self.idle_eip(params.required("eip")?, cx)
    }
}

/// Creating and resizing document different limits for the standard route.
fn bandwidths(eip: &Attributes, by_traffic: i64, by_bandwidth: i64) -> Rule {
    match (eip.text("routeType"), eip.text("billingMethod")) {
        ("BGP_S", _) => Rule::Int(100, 5000),
        (_, "ByTraffic") => Rule::Int(1, by_traffic),
        _ => Rule::Int(1, by_bandwidth),
    }
}

fn create(blb: &mut Blb, params: &Params, cx: &mut Context) -> Reply {
    require_token(params, cx)?;
    let id = cx.new_id("ip-");
    let attributes = named(&id, params, AT_CREATION)?;
    params.checked("bandwidthInMbps", bandwidths(&attributes, 200, 500))?;
    if attributes.is("paymentTiming", "Prepaid") {
        params.required(MONTHS.param)?;
        params.checked("billing.billingMethod", Rule::OneOf(&["ByBandwidth"]))?;
    } else {
        params.required("billing.billingMethod")?;
    }
    let tags = blb.tags_at_creation(params, cx)?;
    if cx.exceeds(Quota::Eips, None, blb.eips.len() + 1) {
        return Err(errors::over_quota("EIPs"));
    }
    let address = cx.new_address()?;
    cx.changed(&id);
    let eip = Eip {
        id,
        address,
        tags: blb.define(tags),
        attributes,
        status: Staged::new(Status::Creating, cx.after(cx.settings.settle), Status::Available),
        balancer_id: String::new(),
        trouble: None,
        hidden_until: cx.after(cx.settings.visibility_lag),
        created: cx.timestamp(),
    };
    blb.eips.insert(address, eip);
    Ok(json!({"eip": address}))
}

fn list(blb: &Blb, params: &Params, cx: &Context) -> Reply {
    if params.get("instanceId").is_some() {
        params.required("instanceType")?;
    }
    let address: Option<IpAddr> = params.parsed("eip", "an IP address")?;
    let found = blb.eips.values().filter(|eip| {
        let holder = eip.holder(cx.now);
        address.is_none_or(|address| address == eip.address)
            && eip.is_visible(cx)
            && params.admits("name", eip.attributes.text("name"))
            && params.admits("instanceType", holder.map_or("", |_| "BLB"))
            && params.admits("instanceId", holder.unwrap_or_default())
            && params.get("status").is_none_or(|status| json!(eip.status.at(cx.now)) == status)
    });
    page(params, "eipList", found, |eip| eip.to_json(cx.now))
}

fn bind(blb: &mut Blb, params: &Params, cx: &mut Context) -> Reply {
    require_token(params, cx)?;
    params.required_checked("instanceType", Rule::OneOf(&["BLB"]))?;
    let (address, id) = (blb.bindable(params.required("eip")?, cx)?, params.required("instanceId")?);
    let balancer = blb.visible(id, cx)?;
    balancer.check_idle(cx)?;
    if blb.eip_of(balancer, cx.now).is_some() {
        return Err(errors::conflict(format!("The load balancer {id} has an EIP already."), cx));
    }
    blb.bind(address, id, cx.after(cx.settings.settle));
    cx.changed(id);
    DONE
}

fn unbind(blb: &mut Blb, params: &Params, cx: &mut Context) -> Reply {
    let eip = blb.addressed_eip(params, cx)?;
    eip.expect(Status::Binded, cx)?;
    eip.status = Staged::new(Status::Unbinding, cx.after(cx.settings.settle), Status::Available);
    cx.changed(&eip.balancer_id);
    DONE
}

fn resize(blb: &mut Blb, params: &Params, cx: &mut Context) -> Reply {
    let eip = blb.addressed_eip(params, cx)?;
    let bandwidth = params.required_checked("newBandwidthInMbps", bandwidths(&eip.attributes, 1000, 200))?;
    eip.attributes.set("bandwidthInMbps", bandwidth);
    eip.status = Staged::new(Status::Updating, cx.after(cx.settings.busy), eip.status.finally());
    cx.changed(&eip.id);
    DONE
}

/// There is no recycle bin: the address goes either way.
fn release(blb: &mut Blb, params: &Params, cx: &mut Context) -> Reply {
    params.flag("releaseToRecycle")?;
    let eip = blb.addressed_eip(params, cx)?;
    eip.expect(Status::Available, cx)?;
    let address = eip.address;
    if eip.is_protected() {
        return Err(errors::conflict(
            format!("The EIP {address} is prepaid, or protected from release."),
            cx,
        ));
    }
    cx.changed(&eip.id);
    blb.discard(address, cx);
    DONE
}

/// What arrears or a failure do to an EIP.
fn set_status(blb: &mut Blb, params: &Params, cx: &mut Context) -> Reply {
    blb.idle_eip(params.required("eip")?, cx)?.trouble = match params.required("status")? {
        "available" => None,
        "paused" => Some(Status::Paused),
        "unavailable" => Some(Status::Unavailable),
        _ => return Err(params.invalid("status", "available, paused or unavailable")),
    };
    DONE
}
