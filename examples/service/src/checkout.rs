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
use stockroom::{Error, HoldState, Receipt, Subject};

use crate::Shop;
use crate::auth::Caller;
use crate::error::{Problem, Result};
use crate::orders::{Change, Order};

const HOLD_FOR: Duration = Duration::from_secs(600);

type Reply = Result<(StatusCode, Json<Receipt>)>;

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
    let order = order_of(&caller, &idempotency_key(&headers)?);
    let inventory = shop.inventory.confined(caller.tenant);
    let sale = inventory.take(pairs(&lines)).key(&order.order_key).actor(caller.user);
    let receipt = sale.with(&shop.orders, Change::Insert(order)).await?;
    Ok((StatusCode::CREATED, Json(receipt)))
}

pub async fn reserve(
    State(shop): State<Arc<Shop>>,
    caller: Caller,
    headers: HeaderMap,
    Json(lines): Json<Vec<Line>>,
) -> Reply {
    let order = order_of(&caller, &idempotency_key(&headers)?);
    let inventory = shop.inventory.confined(caller.tenant);
    let hold = inventory.reserve(pairs(&lines), HOLD_FOR).key(&order.order_key).actor(caller.user);
    let receipt = hold.with(&shop.orders, Change::Insert(order)).await?;
    Ok((StatusCode::CREATED, Json(receipt)))
}

/// A real service takes the payment first, so the hold may have lapsed by now. After a 410 the
/// order can never be sold, and the payment is to be refunded.
pub async fn confirm(
    State(shop): State<Arc<Shop>>,
    caller: Caller,
    Path(key): Path<String>,
) -> Reply {
    let order = order_of(&caller, &key);
    let inventory = shop.inventory.confined(caller.tenant);
    let sale = inventory.confirm_or_take(&order.order_key).actor(caller.user);
    let receipt = match sale.with(&shop.orders, Change::Update(order.clone())).await {
        // All but the last have closed the hold, so a repeat gets the last.
        Err(
            refusal @ (Error::InsufficientStock { .. }
            | Error::LimitReached { .. }
            | Error::NotFound { subject: Subject::Item(_), .. }
            | Error::HoldClosed { state: HoldState::Released, .. }),
        ) => {
            order.mark_released(&shop).await?;
            let mut problem = Problem::from(refusal);
            problem.status = StatusCode::GONE;
            return Err(problem);
        }
        outcome => outcome?,
    };
    Ok((StatusCode::OK, Json(receipt)))
}

pub async fn release(
    State(shop): State<Arc<Shop>>,
    caller: Caller,
    Path(key): Path<String>,
) -> Reply {
    let order = order_of(&caller, &key);
    let inventory = shop.inventory.confined(caller.tenant);
    let release = inventory.release(&order.order_key).actor(caller.user);
    let receipt = release.with(&shop.orders, Change::Update(order)).await?;
    Ok((StatusCode::OK, Json(receipt)))
}

/// The standard has the key in quotes. Many clients leave them out, and mean the same key.
fn idempotency_key(headers: &HeaderMap) -> Result<String> {
    let key = match Vec::from_iter(headers.get_all("idempotency-key"))[..] {
        [key] => key.to_str().unwrap_or_default(),
        _ => "",
    };
    let key = match key.starts_with('"') {
        true => sfv::Parser::new(key)
            .parse::<sfv::Item>()
            .ok()
            .and_then(|it| Some(it.bare_item.as_string()?.as_str().to_owned())),
        false => Some(key.to_owned()),
    };
    key.filter(|key| !key.is_empty())
        .ok_or_else(|| Problem::new(StatusCode::BAD_REQUEST, "send one Idempotency-Key, in ASCII"))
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
