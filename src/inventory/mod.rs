//! The inventory's public verbs. They validate their input, and know no SQL.

mod availability;
mod batch_writer;
mod cached;
mod choice;
mod close;
mod feed;
mod holds;
mod input;
mod kits;
mod observer;
mod prune;
mod read;
mod reads;
mod request;
mod stock;
mod transaction;
mod upkeep;

use std::fmt;
use std::sync::Arc;

use smol_str::SmolStr;

pub use availability::CachedAvailability;
pub use batch_writer::BatchWriter;
pub use cached::{CachedItem, ItemCacheBuilder, ItemCacheKey};
pub use choice::Choice;
pub use close::Close;
pub use feed::{Feed, FeedRead, FeedWrite};
pub use observer::Change;
pub use prune::Pruning;
pub use read::{Read, Reads};
pub use request::{Request, Response};

use cached::{Publisher, TuneCache};
use feed::{Lapses, Watcher};
use observer::Observe;

use crate::builder::Build;
use crate::commit::{Context, Queue, Versions};
use crate::db::Database;
use crate::limits::check_name;
use crate::rules::TenantItem;
use crate::storage::Memory;
use crate::tables::Tables;
use crate::{Builder, Error, ItemKey, Repository, Result, Versioned};

/// A shop's stock, in the shop's own database.
///
/// | To | Use |
/// |---|---|
/// | Sell at once | [`take`](Self::take), or [`take_first`](Self::take_first) to choose |
/// | Hold, and sell later | [`reserve`](Self::reserve), [`allocate`](Self::allocate), [`confirm`](Self::confirm), [`release`](Self::release) |
/// | Keep the stock | [`create`](Self::create), [`restock`](Self::restock), [`take_back`](Self::take_back), [`stocktake`](Self::stocktake) |
/// | Write your own rows with it | [`Request::with`], [`transaction`](Self::transaction) |
/// | Read | [`read`](Self::read), [`cached_item`](Self::cached_item), [`feed`](Self::feed) |
/// | Serve many shops | [`tenant`](Self::tenant), [`confined`](Self::confined) |
/// | Look after it | [`migrate`](Self::migrate), [`audit`](Self::audit), [`prune`](Self::prune) |
///
/// Clones are cheap and share one pool, one queue and one cache, so make one for each process.
/// Dropping the last clone blocks until the queued requests are answered, which the deadline
/// bounds, and ends Stockroom's threads. An async service awaits [`close`](Self::close) instead.
///
/// ```
/// use stockroom::InventoryRepository;
///
/// let inventory = InventoryRepository::connect(":memory:")?;
/// inventory.migrate()?;
/// inventory.create("ticket", 100).run()?;
///
/// let receipt = inventory.take([("ticket", 2)]).key("order-17").run()?;
/// assert_eq!(receipt.lines[0].stock, 98);
/// # Ok::<(), stockroom::Error>(())
/// ```
#[derive(Clone)]
pub struct InventoryRepository {
    shared: Arc<Shared>,
    /// `None` is the default tenant.
    tenant: Option<SmolStr>,
    reach: Reach,
}

/// Which tenants a handle may act on.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reach {
    Any,
    Own,
    /// A confined handle was asked for another tenant.
    None,
}

struct Shared {
    queue: Queue,
    database: Arc<Database>,
    memory: Arc<Memory>,
    publisher: Arc<Publisher>,
    tables: Arc<Tables>,
    lapses: Lapses,
    watcher: Watcher,
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.database.pool.finish_dialling();
    }
}

impl InventoryRepository {
    /// Connects with the default settings. See [`Builder::connect`].
    pub fn connect(url: impl AsRef<str>) -> Result<Self> {
        Self::builder().connect(url)
    }

    /// Starts from the default settings, to change some or to use the host's own pool.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// A handle on the items, holds and keys of `tenant`, which no other tenant sees.
    ///
    /// A name that is empty or past the [limits](crate::limits) makes each of its calls fail.
    ///
    /// ```
    /// # let inventory = stockroom::InventoryRepository::connect(":memory:")?;
    /// # inventory.migrate()?;
    /// inventory.tenant("acme").create("anvil", 3).run()?;
    /// assert!(inventory.tenant("globex").item("anvil")?.is_none());
    /// # Ok::<(), stockroom::Error>(())
    /// ```
    pub fn tenant(&self, tenant: impl AsRef<str>) -> Self {
        let tenant = Some(SmolStr::new(tenant));
        let reach = if self.reach == Reach::Any || tenant == self.tenant {
            self.reach
        } else {
            Reach::None
        };
        Self { shared: self.shared.clone(), tenant, reach }
    }

    /// A handle on `tenant` that leads to no other, for code that is trusted with only that one.
    ///
    /// Migrating, and listing or purging tenants, fail with [`Error::Forbidden`]. So does every request
    /// and read of a handle that it gives for another tenant. SQL that such code runs itself, in a closure or
    /// through a [`Repository`], has all the rights of the database's role.
    ///
    /// ```
    /// use stockroom::ErrorKind;
    ///
    /// # let inventory = stockroom::InventoryRepository::connect(":memory:")?;
    /// # inventory.migrate()?;
    /// let acme = inventory.confined("acme");
    /// acme.create("anvil", 3).run()?;
    /// assert_eq!(acme.tenant("globex").item("anvil").unwrap_err().kind(), ErrorKind::Forbidden);
    /// # Ok::<(), stockroom::Error>(())
    /// ```
    pub fn confined(&self, tenant: impl AsRef<str>) -> Self {
        let handle = self.tenant(tenant);
        if handle.reach == Reach::Any { Self { reach: Reach::Own, ..handle } } else { handle }
    }

    fn root(shared: Arc<Shared>) -> Self {
        Self { shared, tenant: None, reach: Reach::Any }
    }

    fn check_unconfined(&self) -> Result<()> {
        if self.reach == Reach::Any { Ok(()) } else { Err(Error::Forbidden {}) }
    }

    /// A repository of one of your own tables, on this pool and with these settings.
    ///
    /// It knows nothing of this handle's tenant.
    pub fn repository<T: Versioned>(&self) -> Repository<T> {
        Repository::on(self.shared.tables.clone())
    }

    /// The tenant's name as it is stored.
    fn tenant_name(&self) -> Result<SmolStr> {
        match &self.tenant {
            _ if self.reach == Reach::None => Err(Error::Forbidden {}),
            Some(tenant) => check_name("tenant", tenant).map(|()| tenant.clone()),
            None => Ok(SmolStr::default()),
        }
    }

    fn name(&self, item: impl Into<ItemKey>) -> Result<TenantItem> {
        let (tenant, item) = (self.tenant_name()?, item.into());
        item.check()?;
        Ok(TenantItem { tenant, item })
    }
}

#[derive(Default)]
pub struct Extras {
    pub tune_cache: Option<Box<TuneCache>>,
    pub observer: Option<Box<Observe>>,
}

impl Build for InventoryRepository {
    type Extras = Extras;

    fn build(database: Arc<Database>, extras: Extras) -> Result<Self> {
        let memory = Arc::new(Memory::new());
        let publisher =
            Arc::new(Publisher::new(&database, &memory, extras.tune_cache, extras.observer)?);
        let announcer = publisher.clone();
        let announce = Arc::new(move |versions: &mut Versions| announcer.announce(versions));
        let context = Context::new(database.clone(), memory.clone(), announce);
        let (queue, tables) =
            (Queue::start(context).map_err(Error::no_thread)?, Tables::new(&database));
        let (lapses, watcher) = Default::default();
        Ok(Self::root(Arc::new(Shared {
            queue,
            database,
            memory,
            publisher,
            tables,
            lapses,
            watcher,
        })))
    }
}

impl fmt::Debug for InventoryRepository {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InventoryRepository")
            .field("database", &self.shared.database.pool.dialect.name())
            .field("tenant", &self.tenant)
            .finish_non_exhaustive()
    }
}
