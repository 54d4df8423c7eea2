//! Pushes "n left" to browsers as server-sent events.
//!
//! The figures come from the feed, so each instance hears of the sales of all, and of lapsed holds.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::response::sse::{Event, KeepAlive, Sse};
use futures_util::{StreamExt, stream};
use serde_json::json;
use stockroom::{EntryKind, InventoryRepository, ItemKey, Position};

use crate::Shop;
use crate::auth::Caller;
use crate::error::{Problem, Result};

/// The least time between two reads of a page, so that a fast sale does not flood it.
const PAUSE: Duration = Duration::from_millis(100);

const BATCH: usize = 1000;

/// What one page has been told.
struct Page {
    inventory: InventoryRepository,
    item: ItemKey,
    position: Position,
    version: i64,
    available: i64,
}

/// After an error the stream ends. The browser then connects again, and gets a new snapshot.
pub async fn units_left(
    State(shop): State<Arc<Shop>>,
    caller: Caller,
    Path(sku): Path<String>,
) -> Result<impl IntoResponse> {
    let page = Page::open(shop.inventory.confined(caller.tenant), sku.into()).await?;
    let page = page.ok_or_else(|| Problem::new(StatusCode::NOT_FOUND, "there is no such item"))?;
    let first = page.available;
    let later = stream::unfold(page, async |page| {
        let page = page.changed().await.inspect_err(|error| eprintln!("{error}")).ok()??;
        Some((page.available, page))
    });
    let mut stopping = shop.stopping.clone();
    let events = stream::iter([first])
        .chain(later)
        .map(|available| Event::default().json_data(json!({ "available": available })))
        .take_until(async move { drop(stopping.wait_for(|stopping| *stopping).await) });
    Ok(Sse::new(events).keep_alive(KeepAlive::default()))
}

impl Page {
    async fn open(
        inventory: InventoryRepository,
        item: ItemKey,
    ) -> stockroom::Result<Option<Self>> {
        // The position comes first, so that the events after it cover what the read lacks.
        let position = inventory.read().feed_end().await?;
        let item = inventory.read().item(item).await?;
        Ok(item.map(|it| Self {
            inventory,
            item: it.key,
            position,
            version: it.version,
            available: it.available,
        }))
    }

    /// Waits for a new figure. Gives `None` if the item is gone.
    async fn changed(mut self) -> stockroom::Result<Option<Self>> {
        let told = self.available;
        while self.available == told {
            tokio::time::sleep(PAUSE).await;
            let read = self.inventory.events_after(self.position, BATCH);
            let batch = read.wait(Duration::from_secs(60)).await?;
            // In a fast sale, a new snapshot is cheaper than the events that are left.
            if batch.events.len() >= BATCH {
                let Some(page) = Self::open(self.inventory, self.item).await? else {
                    return Ok(None);
                };
                self = page;
                continue;
            }
            self.position = batch.end;
            for event in batch.events {
                let is_news = event.entry.item == self.item && event.entry.version > self.version;
                match event.entry.kind {
                    EntryKind::Purge => return Ok(None),
                    _ if is_news => self.available = event.available_after,
                    _ => {}
                }
            }
        }
        Ok(Some(self))
    }
}
