//! Product reads: the price from a slow catalogue and the stock from the database, both cached.

use std::convert::Infallible;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, header};
use axum::response::IntoResponse;
use serde_json::json;
use stockroom::cache::{Cache, Fingerprint, ScopedKey};

use crate::Shop;
use crate::auth::Caller;
use crate::error::Result;
use crate::settings::Settings;

/// The scopes that change a price. Readers who differ only in others share their entries.
const PRICING_SCOPES: &[&str] = &["wholesale"];

pub struct Catalogue {
    latency: Duration,
    prices: Option<Cache<ScopedKey, u64, Infallible>>,
}

impl Catalogue {
    pub fn new(settings: &Settings) -> anyhow::Result<Self> {
        let (latency, runtime) = (settings.catalogue_latency, tokio::runtime::Handle::current());
        let prices = Cache::async_builder(async move |key: &ScopedKey| {
            let _context = runtime.enter();
            Ok(fetch_price(key, latency).await)
        })
        .name("prices")
        .capacity(50_000)
        .refresh_after(Duration::from_secs(10))
        .expire_after(Duration::from_secs(60))
        .load_threads(32)
        .build()?;
        let prices = (!settings.no_cache).then_some(prices);
        Ok(Self { latency, prices })
    }

    /// The price in cents, and a `Cache-Status` that says where it came from.
    async fn price(&self, key: &ScopedKey) -> Result<(Option<u64>, &'static str)> {
        let Some(prices) = &self.prices else {
            return Ok((fetch_price(key, self.latency).await, "prices; fwd=bypass"));
        };
        let read = prices.get(key);
        let status = match read.is_immediate() {
            true => "prices; hit",
            false => "prices; fwd=miss",
        };
        Ok((read.await?, status))
    }
}

/// Stands in for a remote catalogue, which makes up a price for each tenant, SKU and price list.
async fn fetch_price(key: &ScopedKey, latency: Duration) -> Option<u64> {
    metrics::counter!("catalogue_requests_total").increment(1);
    tokio::time::sleep(latency).await;
    let mut hasher = DefaultHasher::new();
    (key.tenant(), key.id(), key.data_version()).hash(&mut hasher);
    let retail = 500 + hasher.finish() % 20_000;
    let is_wholesale = key.fingerprint().has_scope("wholesale");
    Some(if is_wholesale { retail * 4 / 5 } else { retail })
}

pub async fn product(
    State(shop): State<Arc<Shop>>,
    caller: Caller,
    Path(sku): Path<String>,
) -> Result<impl IntoResponse> {
    // This goes first because it refuses an overlong SKU, which would bloat the cache of prices.
    let inventory = shop.inventory.confined(&caller.tenant);
    let item = inventory.cached_item(&sku).await?;
    let available = item.map_or(0, |item| item.available);

    let rights = Fingerprint::public().with_scopes(caller.scopes(), PRICING_SCOPES);
    let key =
        ScopedKey::new(caller.tenant, sku, rights).with_data_version(caller.price_list.into());
    let (cents, cache_status) = shop.catalogue.price(&key).await?;

    // The answer depends on the token: no shared cache may keep it, nor a browser across logins.
    let headers = [
        (header::CACHE_CONTROL, "private, max-age=1"),
        (header::VARY, "Authorization"),
        (header::CACHE_STATUS, cache_status),
    ];
    let body = json!({ "sku": key.id(), "cents": cents, "available": available });
    Ok((headers, Json(body)))
}

/// The same for all who read one language, so a CDN may share it.
pub async fn terms(request: HeaderMap) -> impl IntoResponse {
    let wanted = request.get(header::ACCEPT_LANGUAGE);
    let (language, text) = match wanted.map(|value| value.as_bytes()) {
        Some([b'd', b'e', ..]) => ("de", "Reservierungen gelten zehn Minuten.\n"),
        _ => ("en", "Holds last ten minutes.\n"),
    };
    let headers = [
        (header::CACHE_CONTROL, "public, max-age=3600"),
        (header::VARY, "Accept-Language"),
        (header::CONTENT_LANGUAGE, language),
    ];
    (headers, text)
}
