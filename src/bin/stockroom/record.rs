//! What is printed of the library's values: some of the fields that they serialise, in a fixed order.

use chrono::{DateTime, SecondsFormat};
use serde::Serialize;
use serde_json::{Value, json};
use stockroom::{Entry, Event, Finding, HeldItem, HoldState, Item};

/// The fields of `value` that `names` lists, separated by spaces.
pub fn pick(value: impl Serialize, names: &str) -> Value {
    let mut all = json!(value);
    let field = |name: &str| {
        let value = all[name].take();
        // Times have one width, so that they line up.
        let time = value.as_str().filter(|_| name == "at" || name.ends_with("_at"));
        let time = time.and_then(|it| DateTime::parse_from_rfc3339(it).ok());
        (
            name.to_owned(),
            time.map_or(value, |it| it.to_rfc3339_opts(SecondsFormat::Millis, true).into()),
        )
    };
    names.split(' ').map(field).collect()
}

/// One record with the fields of all the `parts`.
pub fn join(parts: impl IntoIterator<Item = Value>) -> Value {
    let fields = |part| if let Value::Object(fields) = part { Some(fields) } else { None };
    parts.into_iter().filter_map(fields).flatten().collect()
}

/// What few shops use is left out while it is zero.
pub fn item(item: &Item) -> Value {
    let usual =
        pick(item, "sku location stock reserved available backorder_limit shortfall version");
    match (item.allocated, item.safety_stock) {
        (0, 0) => usual,
        _ => join([usual, pick(item, "allocated safety_stock")]),
    }
}

pub fn entry(entry: &Entry) -> Value {
    pick(entry, "version at kind change stock reserved key order actor reason")
}

/// For a list of the entries of several items.
pub fn item_entry(entry: &Entry) -> Value {
    pick(entry, "at kind sku location change reserved_change stock version key order actor reason")
}

pub fn event(event: &Event) -> Value {
    let place = json!({ "position": event.position, "tenant": event.tenant });
    join([place, item_entry(&event.entry), json!({ "available": event.available_after })])
}

pub fn hold(held: &HeldItem) -> Value {
    let mut record = pick(held, "hold sku location state held confirmed reserved_at expires_at");
    if !matches!(held.state, HoldState::Open | HoldState::Lapsed) {
        record["expires_at"] = Value::Null;
    }
    record
}

pub fn finding(tenant: Option<&str>, finding: &Finding) -> Value {
    let usual =
        pick(finding, "sku location version stock ledger_stock reserved held unrecorded_versions");
    let rare =
        (finding.allocated != finding.allocations).then(|| pick(finding, "allocated allocations"));
    join([json!({ "tenant": tenant }), usual, rare.into()])
}
