//! What the staff does: create items, and count them.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use headers::{ETag, HeaderMapExt, IfMatch};
use serde::Deserialize;
use stockroom::Item;

use crate::Shop;
use crate::auth::Caller;
use crate::checkout::{Line, pairs};
use crate::error::{Problem, Result};

#[derive(Deserialize)]
pub struct Count {
    stock: i64,
}

pub async fn create(
    State(shop): State<Arc<Shop>>,
    caller: Caller,
    Json(lines): Json<Vec<Line>>,
) -> Result<StatusCode> {
    caller.require("stock")?;
    let inventory = shop.inventory.confined(caller.tenant);
    let create = inventory.create_many(pairs(&lines));
    create.actor(caller.user).await?;
    Ok(StatusCode::CREATED)
}

/// A stocktake rests on this read, so it comes from the database and not from a cache.
pub async fn read(
    State(shop): State<Arc<Shop>>,
    caller: Caller,
    Path(sku): Path<String>,
) -> Result<impl IntoResponse> {
    caller.require("stock")?;
    let inventory = shop.inventory.confined(caller.tenant);
    let item = inventory.read().item(sku).await?;
    let item = item.ok_or_else(|| Problem::new(StatusCode::NOT_FOUND, "there is no such item"))?;
    let headers = [(header::ETAG, etag(&item)), (header::CACHE_CONTROL, "no-store".to_owned())];
    Ok((headers, Json(item)))
}

/// Sets the stock, unless the item has changed since the read that `If-Match` names.
pub async fn stocktake(
    State(shop): State<Arc<Shop>>,
    caller: Caller,
    Path(sku): Path<String>,
    headers: HeaderMap,
    Json(count): Json<Count>,
) -> Result<StatusCode> {
    caller.require("stock")?;
    let Some(condition) = headers.typed_get::<IfMatch>() else {
        let detail = "read the item, and send its ETag as If-Match";
        return Err(Problem::new(StatusCode::PRECONDITION_REQUIRED, detail));
    };
    let inventory = shop.inventory.confined(caller.tenant);
    let passes =
        |item: &Item| etag(item).parse::<ETag>().is_ok_and(|it| condition.precondition_passes(&it));
    let Some(item) = inventory.read().item(&sku).await?.filter(passes) else {
        return Err(Problem::new(
            StatusCode::PRECONDITION_FAILED,
            "the item has changed, or is gone",
        ));
    };
    // `*` asks only that the item exists, so a sale since our own read does not fail it.
    let count = match condition.is_any() {
        true => stockroom::Count::as_of(sku, count.stock, item.revision),
        false => stockroom::Count::exact(sku, count.stock, item.revision),
    };
    if let Some((_, refusal)) =
        inventory.stocktake_many([count]).actor(caller.user).await?.refused.pop()
    {
        return Err(refusal.into());
    }
    Ok(StatusCode::NO_CONTENT)
}

fn etag(item: &Item) -> String {
    format!("\"{}\"", item.revision)
}
