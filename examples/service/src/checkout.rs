//! Two ways to sell. A client may repeat any of these requests until it has an answer.
//!
//! `order` sells at once, and `reserve` and `confirm` hold the units while the buyer pays. Each
//! writes the order's row with the stock, in a commit that it shares with other buyers.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::{Value, json};
use stockroom::{Error, HoldState, Receipt, Subject};

use crate::Shop;
use crate::auth::Caller;
use crate::error::{Problem, Result};
use crate::orders::{Change, Order, state_of};

const HOLD_FOR: Duration = Duration::from_secs(600);

type Reply = Result<(StatusCode, Json<Value>)>;

#[derive(Deserialize)]
pub struct Line {
    sku: String,
    quantity: i64,
}

pub fn pairs(lines: &[Line]) -> impl Iterator<Item = (&str, i64)> {
    lines.iter().map(|line| (line.sku.as_str(), line.quantity))
}

pub async fn order(
    State(shop): State<Arc<Shop>>,
    caller: Caller,
    headers: HeaderMap,
    Json(lines): Json<Vec<Line>>,
) -> Reply {
    let order = order_of(&caller, idempotency_key(&headers)?);
    let inventory = shop.inventory.tenant(caller.tenant);
    let sale = inventory.take(pairs(&lines)).key(&order.order_key).actor(caller.user);
    let receipt = sale.with(&shop.orders, Change::Insert(order)).await?;
    Ok((StatusCode::CREATED, describe(&receipt)))
}

pub async fn reserve(
    State(shop): State<Arc<Shop>>,
    caller: Caller,
    headers: HeaderMap,
    Json(lines): Json<Vec<Line>>,
) -> Reply {
    let order = order_of(&caller, idempotency_key(&headers)?);
    let inventory = shop.inventory.tenant(caller.tenant);
    let hold = inventory.reserve(pairs(&lines), HOLD_FOR).key(&order.order_key).actor(caller.user);
    let receipt = hold.with(&shop.orders, Change::Insert(order)).await?;
    Ok((StatusCode::CREATED, describe(&receipt)))
}

/// A real service takes the payment first, so the hold may have lapsed by now. After a 410 the
/// order can never be sold, and the payment is to be refunded.
pub async fn confirm(
    State(shop): State<Arc<Shop>>,
    caller: Caller,
    Path(key): Path<String>,
) -> Reply {
    let order = order_of(&caller, &key);
    let inventory = shop.inventory.tenant(caller.tenant);
    let sale = inventory.confirm_or_take(&order.order_key).actor(caller.user);
    let receipt = match sale.with(&shop.orders, Change::Update(order.clone())).await {
        // The first two have closed the hold, so a repeat gets the third.
        Err(
            refusal @ (Error::InsufficientStock { .. }
            | Error::NotFound { subject: Subject::Item(_), .. }
            | Error::HoldClosed { state: HoldState::Released, .. }),
        ) => {
            order.mark_released(&shop).await?;
            return Err(Problem::new(StatusCode::GONE, refusal));
        }
        outcome => outcome?,
    };
    Ok((StatusCode::OK, describe(&receipt)))
}

pub async fn release(
    State(shop): State<Arc<Shop>>,
    caller: Caller,
    Path(key): Path<String>,
) -> Reply {
    let order = order_of(&caller, &key);
    let inventory = shop.inventory.tenant(caller.tenant);
    let release = inventory.release(&order.order_key).actor(caller.user);
    let receipt = release.with(&shop.orders, Change::Update(order)).await?;
    Ok((StatusCode::OK, describe(&receipt)))
}

fn idempotency_key(headers: &HeaderMap) -> Result<&str> {
    let key = headers.get("idempotency-key");
    key.and_then(|key| key.to_str().ok())
        .filter(|key| !key.is_empty())
        .ok_or_else(|| Problem::new(StatusCode::BAD_REQUEST, "send an Idempotency-Key in ASCII"))
}

/// Keys are unique in a tenant, so each user gets a prefix. Otherwise one could replay or release
/// another's order.
fn order_of(caller: &Caller, key: &str) -> Order {
    let prefix = utf8_percent_encode(&caller.user, NON_ALPHANUMERIC);
    Order {
        tenant: caller.tenant.clone(),
        order_key: format!("{prefix}/{key}"),
        customer: caller.user.clone(),
    }
}

fn describe(receipt: &Receipt) -> Json<Value> {
    Json(json!({
        "state": state_of(receipt),
        "replayed": receipt.replayed,
        "expires_at": receipt.hold.as_ref().map(|hold| hold.expires_at.to_rfc3339()),
    }))
}
