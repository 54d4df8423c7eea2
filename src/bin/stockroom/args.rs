//! The command line. Its doc comments are the help text.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use chrono::{DateTime, Utc};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Parser, Subcommand, ValueEnum, value_parser};
use stockroom::migrations::Backend;
use stockroom::{HoldState, InventoryRepository, ItemKey, Listing, Position, Request};

use crate::exit::Usage;

/// How many items or entries are fetched at a time.
pub const PAGE: usize = 2000;

const AFTER_HELP: &str = "\
Examples:
  export DATABASE_URL=shop.db
  stockroom migrate
  stockroom create ticket 100
  stockroom adjust ticket -3 --reason 'water damage'
  stockroom history ticket

Exit codes:
  0 done   1 refused, or a check found a fault   2 bad usage
  3 could not be done   4 outcome unknown   130 interrupted";

/// Look at stock, explain a count, and prove a database safe before a sale
#[derive(Parser)]
#[command(version, after_help = AFTER_HELP)]
pub struct Args {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub options: Options,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct Options {
    /// postgres://, mysql://, mariadb:// or a SQLite file; also read from .env
    #[arg(long, global = true, value_name = "URL")]
    #[arg(env = "DATABASE_URL", hide_env_values = true)]
    database_url: Option<String>,
    /// Work on this tenant's items instead of the default tenant's
    #[arg(long, global = true, value_name = "NAME")]
    pub tenant: Option<String>,
    /// Work on the items at this location
    #[arg(long, global = true, value_name = "NAME")]
    pub location: Option<String>,
    /// Print JSON instead of tables
    #[arg(long, global = true)]
    pub json: bool,
    /// Give up on a database call after this long
    #[arg(long, global = true, value_name = "SECONDS", default_value_t = 10)]
    #[arg(value_parser = value_parser!(u64).range(1..=86_400))]
    pub timeout: u64,
    /// Keep no prepared statements, for PgBouncer in transaction mode
    #[arg(long, global = true)]
    pub behind_pooler: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Create or update Stockroom's tables
    Migrate,
    /// Copy Stockroom's migrations into your folder, for the diesel CLI
    ExportMigrations(Export),
    /// Create an item
    #[command(allow_negative_numbers = true)]
    Create {
        /// The item's name
        sku: String,
        /// The units on hand
        stock: i64,
        #[command(flatten)]
        note: Note,
    },
    /// Show a SKU's counters, at every location unless --location is given
    Show {
        /// The item's name
        sku: String,
    },
    /// List the items, at every location unless --location is given
    List {
        /// Only the SKUs that start with this
        #[arg(long, value_name = "TEXT")]
        prefix: Option<String>,
        /// Only the items with fewer units available
        #[arg(long, value_name = "UNITS")]
        below: Option<i64>,
    },
    /// Create items, and count those that exist, from a CSV file
    ///
    /// The file has the columns sku and stock, and may have location. Nothing is written unless all
    /// of it can be read. It is safe during a sale, and safe to repeat with the same time.
    Import(Import),
    /// List who holds what: the open and the allocated holds, unless --state is given
    Holds(Holds),
    /// Show an order's whole history, oldest first
    Order {
        /// The key of the sale or the hold
        #[arg(value_name = "KEY")]
        order: String,
    },
    /// Put a hold's units back on sale, and close it for good
    Release {
        /// The key of the hold
        #[arg(value_name = "KEY")]
        hold: String,
        #[command(flatten)]
        note: Note,
    },
    /// Show the feed's events, those of all tenants unless --tenant is given
    Feed {
        /// Start after this position, and not at the oldest event
        #[arg(long, value_name = "POSITION")]
        after: Option<Position>,
        /// Go on with new events as they come; with --json, as one object on each line
        #[arg(long, short)]
        follow: bool,
    },
    /// Change an item's stock by a signed amount
    #[command(allow_negative_numbers = true)]
    Adjust {
        /// The item's name
        sku: String,
        /// The units to add, as in 5, or to write off, as in -3
        delta: i64,
        #[command(flatten)]
        note: Note,
    },
    /// Show the changes that led to an item's count, newest first
    History {
        /// The item's name
        sku: String,
        /// Show only the latest N changes
        #[arg(long, short = 'n', value_name = "N")]
        limit: Option<NonZeroUsize>,
    },
    /// Remove old orders: their ledger entries, holds and returns
    ///
    /// It covers all tenants unless --tenant is given. Open holds stay, and so do events that a
    /// consumer has not read. A pruned key can be used again. It is safe during a sale, and safe to
    /// interrupt.
    Prune {
        /// The age of an order's last entry, such as 90d or 12h
        #[arg(long, value_name = "AGE", value_parser = humantime::parse_duration)]
        older_than: Duration,
        /// Only count what would be removed
        #[arg(long)]
        dry_run: bool,
    },
    /// List the feed's consumers with their lag, those of all tenants unless --tenant is given
    Consumers {
        /// Remove this one instead, so that it no longer holds back pruning
        #[arg(long, value_name = "NAME")]
        remove: Option<String>,
    },
    /// Bring the reserved counts up to date with the holds that have lapsed
    Sweep(Reach),
    /// Compare each item with its ledger and holds; exit with 1 on a difference
    Audit {
        /// Also mend each difference, with a correcting entry
        #[arg(long)]
        repair: bool,
        #[command(flatten)]
        reach: Reach,
    },
    /// Hold a flash sale on throwaway items, and check that it adds up
    ///
    /// Callers in several processes buy one unit at a time until all is sold. The acknowledged
    /// orders, the counters and the ledger must then agree. The drill works under a tenant of its
    /// own and removes its rows, also after Ctrl-C. It loads the database as a real sale does.
    Drill(Drill),
    #[command(hide = true)]
    DrillWorker,
}

/// What a write records besides the change.
#[derive(clap::Args)]
pub struct Note {
    /// An idempotency key, which makes the command safe to repeat
    #[arg(long, value_name = "K")]
    pub key: Option<String>,
    /// Why, for the history
    #[arg(long, value_name = "TEXT")]
    pub reason: Option<String>,
    /// Who, for the history
    #[arg(long, value_name = "NAME")]
    pub actor: Option<String>,
}

impl Note {
    pub fn add_to(&self, request: Request) -> Request {
        let request = self.key.iter().fold(request, Request::key);
        let request = self.reason.iter().fold(request, Request::reason);
        self.actor.iter().fold(request, Request::actor)
    }
}

#[derive(clap::Args)]
pub struct Import {
    /// The file [default: standard input, also named -]
    pub file: Option<PathBuf>,
    /// When the counts were taken, such as 2027-01-08T02:00:00+01:00, or now. Sales since then are
    /// kept. Without it, no item that exists is changed
    #[arg(long, value_name = "TIME", value_parser = parse_as_of)]
    pub as_of: Option<AsOf>,
    /// Only show the differences
    #[arg(long)]
    pub dry_run: bool,
    /// Why, for the history [default: import]
    #[arg(long, value_name = "TEXT")]
    pub reason: Option<String>,
    /// Who, for the history
    #[arg(long, value_name = "NAME")]
    pub actor: Option<String>,
}

#[derive(Clone, Copy)]
pub enum AsOf {
    Now,
    Time(DateTime<Utc>),
}

fn parse_as_of(text: &str) -> Result<AsOf, &'static str> {
    match text.parse() {
        Ok(time) if time > DateTime::UNIX_EPOCH => Ok(AsOf::Time(time)),
        _ if text == "now" => Ok(AsOf::Now),
        _ => Err(
            "give `now`, or a time with its zone, such as 2027-01-08T02:00:00Z or 2027-01-08T03:00:00+01:00",
        ),
    }
}

#[derive(clap::Args)]
pub struct Holds {
    /// Only the holds of this SKU
    pub sku: Option<String>,
    /// Only the holds in this state
    #[arg(long, value_parser = hold_states())]
    pub state: Option<HoldState>,
    /// Only the holds that were made at least so long ago, such as 30m or 3d
    #[arg(long, value_name = "AGE", value_parser = humantime::parse_duration)]
    pub older_than: Option<Duration>,
}

fn hold_states() -> impl TypedValueParser<Value = HoldState> {
    use HoldState::{Allocated, Confirmed, Lapsed, Open, Released};
    const STATES: [HoldState; 5] = [Open, Allocated, Lapsed, Confirmed, Released];
    let find = |name: String| STATES.into_iter().find(|it| it.as_str() == name).ok_or("unknown");
    PossibleValuesParser::new(STATES.map(HoldState::as_str)).try_map(find)
}

#[derive(clap::Args)]
pub struct Reach {
    /// Cover every tenant, the default one included
    #[arg(long)]
    pub all_tenants: bool,
}

#[derive(clap::Args)]
pub struct Export {
    /// The folder of your own migrations
    #[arg(default_value = "migrations")]
    pub dir: PathBuf,
    /// The database to write them for [default: that of the database URL]
    #[arg(long)]
    pub backend: Option<BackendName>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum BackendName {
    Postgres,
    #[value(alias = "mariadb")]
    Mysql,
    Sqlite,
}

#[derive(clap::Args)]
pub struct Drill {
    /// Concurrent buyers, in all
    #[arg(long, value_name = "N", default_value_t = 128)]
    #[arg(value_parser = value_parser!(u32).range(1..=4096))]
    pub callers: u32,
    /// Items on sale
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = value_parser!(u32).range(1..=100_000))]
    pub items: u32,
    /// Units of each item [default: 20000 shared among the items]
    #[arg(long, value_name = "N")]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    pub stock: Option<u32>,
    /// Processes that share the callers, each like one instance of a service
    #[arg(long, value_name = "N", default_value_t = 2)]
    #[arg(value_parser = value_parser!(u32).range(1..=64))]
    pub processes: u32,
    /// Hold no sale, but remove the rows of a drill that was killed
    #[arg(long, value_name = "TENANT")]
    #[arg(conflicts_with_all = ["callers", "items", "stock", "processes"])]
    pub clean: Option<String>,
}

impl Options {
    pub fn url(&self) -> Result<&str> {
        let url = self.database_url.as_deref();
        url.context(Usage::new(
            "no database is named: pass --database-url, or set DATABASE_URL in the environment or in .env",
        ))
    }

    /// Connects, and creates a SQLite file that is missing.
    pub fn connect(&self) -> Result<InventoryRepository> {
        let inventory = InventoryRepository::builder()
            .deadline(Duration::from_secs(self.timeout))
            .behind_pooler(self.behind_pooler)
            .connect(self.url()?)?;
        Ok(match &self.tenant {
            Some(tenant) => inventory.tenant(tenant),
            None => inventory,
        })
    }

    /// Connects to a database that exists, so that a mistyped path leaves no file behind.
    pub fn open(&self) -> Result<InventoryRepository> {
        let url = self.url()?;
        if Backend::of(url)? == Backend::Sqlite {
            let path = match url.strip_prefix("sqlite://") {
                Some(rest) => rest.split_once('?').map_or(rest, |(path, _)| path),
                None => url,
            };
            ensure!(
                Path::new(path).exists(),
                "there is no SQLite file {path:?}; `stockroom migrate` creates one"
            );
        }
        self.connect()
    }

    pub fn item(&self, sku: &str) -> ItemKey {
        ItemKey::at(sku, self.location.as_deref())
    }

    pub fn listing(&self) -> Listing {
        match &self.location {
            Some(location) => Listing::first(PAGE).at(location.as_str()),
            None => Listing::first(PAGE),
        }
    }
}
