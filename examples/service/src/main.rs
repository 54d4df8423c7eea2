//! A shop's HTTP service on Stockroom. `docs/integrating.md` shows how to run it.

mod auth;
mod catalogue;
mod checkout;
mod error;
mod items;
mod live;
mod orders;
#[cfg(feature = "postgres")]
mod peers;
mod settings;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use axum::Router;
use axum::routing::{delete, get, post};
use clap::Parser;
use metrics_exporter_prometheus::{Matcher, PrometheusBuilder, PrometheusHandle};
use stockroom::{BatchWriter, InventoryRepository};
use tokio::net::TcpListener;
use tokio::signal;
use tokio::sync::watch;

use auth::Tokens;
use catalogue::Catalogue;
use orders::{Change, Driver};
use settings::{Command, Settings};

/// What the handlers share.
pub struct Shop {
    inventory: InventoryRepository,
    orders: BatchWriter<Change>,
    driver: Driver,
    catalogue: Catalogue,
    tokens: Tokens,
    /// Turns true when the service is to stop.
    stopping: watch::Receiver<bool>,
}

#[tokio::main]
async fn main() -> Result<()> {
    let settings = Settings::parse();
    let tokens = Tokens::from_environment()?;
    if let Some(Command::Token(caller)) = settings.command {
        let tokens = tokens.context("set TOKEN_SECRET to the service's secret")?;
        println!("{}", tokens.issue(caller)?);
        return Ok(());
    }

    let metrics = record_metrics()?;
    let driver = Driver::of(&settings.database_url);
    let (stop, stopping) = watch::channel(false);
    let shop = Shop {
        inventory: connect(&settings)?,
        orders: orders::writer(driver),
        driver,
        catalogue: Catalogue::new(&settings)?,
        tokens: tokens.map_or_else(Tokens::for_this_run, Ok)?,
        stopping,
    };

    let app = Router::new()
        .route("/orders", post(checkout::order))
        .route("/holds", post(checkout::reserve))
        .route("/holds/{key}", delete(checkout::release))
        .route("/holds/{key}/confirm", post(checkout::confirm))
        .route("/items", post(items::create))
        .route("/items/{sku}", get(items::read).put(items::stocktake))
        .route("/products/{sku}", get(catalogue::product))
        .route("/products/{sku}/left", get(live::units_left))
        .route("/terms", get(catalogue::terms))
        .route("/metrics", get(async move || metrics.render()))
        .with_state(Arc::new(shop));

    let listener = TcpListener::bind(settings.listen).await;
    let listener = listener.with_context(|| format!("cannot listen on {}", settings.listen))?;
    serve(listener, app, stop, settings.grace).await
}

/// After Ctrl-C or SIGTERM it stops accepting, and gives the running requests `grace` to finish.
async fn serve(
    listener: TcpListener,
    app: Router,
    stopping: watch::Sender<bool>,
    grace: Duration,
) -> Result<()> {
    let (stop, overdue) = (stop_signal()?, stop_signal()?);
    let stop = async move {
        stop.await;
        stopping.send_replace(true);
    };
    println!("listening on http://{}", listener.local_addr()?);
    tokio::select! {
        served = axum::serve(listener, app).with_graceful_shutdown(stop) => Ok(served?),
        () = async { overdue.await; tokio::time::sleep(grace).await } => {
            bail!("some requests did not finish in time")
        }
    }
}

fn connect(settings: &Settings) -> Result<InventoryRepository> {
    let (url, max_age) = (&settings.database_url, settings.stock_max_age);
    let builder = InventoryRepository::builder()
        .queue_size(settings.queue_size)
        .cache(move |cache| cache.refresh_after(max_age / 2).expire_after(max_age));
    let inventory = match Driver::of(url) {
        #[cfg(feature = "postgres")]
        Driver::Postgres => peers::connect(builder, url)?,
        _ => builder.connect(url)?,
    };
    inventory.migrate()?;
    orders::create_table(&inventory, url)?;
    Ok(inventory)
}

/// Stockroom reports to the `metrics` facade, so any recorder gets its figures.
fn record_metrics() -> Result<PrometheusHandle> {
    let seconds = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 10.0];
    let handle = PrometheusBuilder::new()
        .set_buckets_for_metric(Matcher::Suffix("_seconds".into()), &seconds)?
        .install_recorder()?;
    // Samples would pile up if nobody scraped them.
    let upkeep = handle.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            upkeep.run_upkeep();
        }
    });
    Ok(handle)
}

#[cfg(unix)]
fn stop_signal() -> Result<impl Future<Output = ()>> {
    let mut interrupt = signal::unix::signal(signal::unix::SignalKind::interrupt())?;
    let mut terminate = signal::unix::signal(signal::unix::SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

#[cfg(windows)]
fn stop_signal() -> Result<impl Future<Output = ()>> {
    let mut interrupt = signal::windows::ctrl_c()?;
    Ok(async move { interrupt.recv().await.unwrap_or_default() })
}
