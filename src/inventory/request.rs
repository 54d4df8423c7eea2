//! A write that has been described, and the ways to finish it.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use smol_str::SmolStr;
use tracing::instrument::{Instrument, Instrumented};
use tracing::{Span, debug_span};
use uuid::Uuid;

use super::{BatchWriter, InventoryRepository};
use crate::commit::{Awaited, HostRow};
use crate::db::closure::{self, Obligation};
use crate::db::{RowId, Session, block_on};
use crate::limits::{MAX_REASON_BYTES, check_deadline, check_name, check_text};
use crate::rules::{Answer, Command, Intent, Lines, Options, Verb};
use crate::{Error, Receipt, Rest, Result, SupportedConnection, telemetry};

/// A write that does nothing until it is finished.
///
/// | Finish with | It runs | It commits |
/// |---|---|---|
/// | [`run`](Self::run) | on Stockroom's threads, while the caller blocks | with other callers' requests |
/// | `.await` | the same, on any executor, which it never blocks | the same |
/// | [`run_on`](Self::run_on) | on the caller's thread and connection | with the caller's transaction |
/// | `run_on_async` | on the caller's task and `diesel-async` connection | the same |
///
/// Dropping the future does not withdraw the request. It goes on, and only its answer is lost;
/// repeat its [key](Response::key) to learn the outcome.
///
/// ```
/// # #[tokio::main]
/// # async fn main() -> stockroom::Result<()> {
/// # let inventory = stockroom::InventoryRepository::connect(":memory:")?;
/// # inventory.migrate()?;
/// # inventory.create("ticket", 100).await?;
/// let order = || inventory.take([("ticket", 1)]).key("order-18").actor("web");
/// assert!(!order().await?.replayed);
/// assert!(order().await?.replayed);
/// # Ok(())
/// # }
/// ```
#[must_use = "a request does nothing until `.run()`, `.await` or `.run_on(..)`"]
pub struct Request<T = Receipt> {
    inventory: InventoryRepository,
    draft: Result<(Verb, Lines)>,
    options: Option<Box<Options>>,
    order: Option<SmolStr>,
    key: Option<SmolStr>,
    reason: Option<SmolStr>,
    actor: Option<SmolStr>,
    host_rows: Vec<HostRow>,
    timeout: Duration,
    present: fn(Answer) -> T,
}

impl InventoryRepository {
    pub(super) fn request(&self, verb: Verb, lines: Result<Lines>) -> Request {
        Request::new(self, lines.map(|lines| (verb, lines)), |answer| answer.receipt)
    }

    /// Closes `hold` again, in case a closure's rollback has undone the refusal that closed it.
    fn keep_closed(&self, hold: &str, session: &mut dyn Session) -> Result<()> {
        match block_on(self.request(Verb::Close, Ok(Vec::new())).on(hold).run_on_session(session)) {
            // The same rollback has undone its `reserve`.
            Ok(_) | Err(Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(error),
        }
    }
}

impl<T> Request<T> {
    pub(super) fn new(
        inventory: &InventoryRepository,
        draft: Result<(Verb, Lines)>,
        present: fn(Answer) -> T,
    ) -> Self {
        Self {
            inventory: inventory.clone(),
            draft,
            options: None,
            order: None,
            key: None,
            reason: None,
            actor: None,
            host_rows: Vec::new(),
            timeout: inventory.shared.database.settings.deadline,
            present,
        }
    }

    /// Names the hold or sale to act on.
    pub(super) fn on(mut self, order: impl AsRef<str>) -> Self {
        self.order = Some(SmolStr::new(order));
        self
    }

    /// Lets `set` change the options. It says whether the option applies to the verb.
    pub(super) fn with_option(
        mut self,
        name: &str,
        set: impl FnOnce(&Verb, &Lines, &mut Options) -> Result<bool>,
    ) -> Self {
        self.draft = self.draft.and_then(|(verb, lines)| {
            match set(&verb, &lines, self.options.get_or_insert_default())? {
                true => Ok((verb, lines)),
                false => Err(Error::invalid(format!("`{name}` does not apply to this request"))),
            }
        });
        self
    }

    /// Sets the idempotency key, which is unique within the tenant. Without one, it is generated.
    ///
    /// Repeating the key gives the first receipt, marked as a replay. The same key with other
    /// content is [`Error::KeyReused`]. A request that is refused does not use up its key.
    pub fn key(mut self, key: impl AsRef<str>) -> Self {
        self.key = Some(SmolStr::new(key));
        self
    }

    /// Records in the ledger why this was done.
    pub fn reason(mut self, reason: impl AsRef<str>) -> Self {
        self.reason = Some(SmolStr::new(reason));
        self
    }

    /// Records in the ledger who did this.
    pub fn actor(mut self, actor: impl AsRef<str>) -> Self {
        self.actor = Some(SmolStr::new(actor));
        self
    }

    /// Gives this request `deadline`, counted from when it is finished, in place of the
    /// [repository's](crate::Builder::deadline).
    pub fn deadline(mut self, deadline: Duration) -> Self {
        match check_deadline(deadline) {
            Ok(deadline) => self.timeout = deadline,
            Err(error) => self.draft = Err(error),
        }
        self
    }

    /// Has `writer` store `value` in the request's commit: both happen, once, or neither does. A
    /// request may have several values, which are written in this order. They are no part of what
    /// its key stands for, so a replay ignores them.
    ///
    /// [`BatchWriter`] has an example.
    pub fn with<V: Send + Sync + 'static>(mut self, writer: &BatchWriter<V>, value: V) -> Self {
        if let Ok((Verb::Stocktake { writes_all, .. }, _)) = &mut self.draft {
            // Only a key in the ledger makes sure that the value is stored once.
            *writes_all = true;
        }
        self.host_rows.push(writer.row(value));
        self
    }

    /// Blocks until the request is committed, refused, or past its deadline.
    pub fn run(self) -> Result<T> {
        let Parts { inventory, command, host_rows, timeout, present } = self.into_parts();
        let command = command?;
        let _span = span(&command).entered();
        inventory.shared.queue.submit(command, host_rows, timeout).wait().map(present)
    }

    /// Runs the request on `connection`, so that it commits with the caller's open transaction.
    /// If there is none, it commits by itself.
    ///
    /// In a transaction it succeeds, is refused, times out, or fails with
    /// [`Error::RestartTransaction`]. Only one refusal changes anything: that of a confirm whose
    /// units are gone closes the hold, so commit before you refund. After a success the items' rows
    /// stay locked until the transaction ends, so keep that short.
    /// [`InventoryRepository::transaction`] has an example, and does the restarting.
    pub fn run_on(self, connection: &mut impl SupportedConnection) -> Result<T> {
        block_on(self.run_on_session(connection))
    }

    /// [`run_on`](Self::run_on) for a `diesel-async` connection. It takes no
    /// [writer's](Self::with) values: insert your own rows in the same transaction.
    ///
    /// Dropping the future before it ends closes the connection, so half a request is never
    /// committed: the open transaction fails, and a pool replaces the connection.
    ///
    /// ```no_run
    /// use diesel_async::AsyncConnection;
    /// use stockroom::{Error, InventoryRepository, SupportedAsyncConnection};
    ///
    /// async fn sell(inventory: &InventoryRepository, conn: &mut impl SupportedAsyncConnection) -> Result<(), Error> {
    ///     let sale = inventory.take([("ticket", 1)]).key("order-19");
    ///     let receipt = conn.transaction(async |conn| sale.run_on_async(conn).await).await?;
    ///     inventory.publish(&receipt.lines);
    ///     Ok(())
    /// }
    /// ```
    #[cfg(feature = "diesel-async")]
    pub async fn run_on_async(
        self,
        connection: &mut impl crate::SupportedAsyncConnection,
    ) -> Result<T> {
        let mut session = crate::db::AsyncSession::for_write(connection)?;
        let outcome = self.run_on_session(&mut session).await;
        session.end_write();
        outcome
    }

    async fn run_on_session(self, session: &mut dyn Session) -> Result<T> {
        let Parts { inventory, command, host_rows, timeout, present } = self.into_parts();
        let command = command?;
        let (span, tenant, hold) =
            (span(&command), command.tenant.clone(), command.intent.order.clone());
        let round = inventory.shared.queue.run_on(session, command, host_rows, timeout);
        let (answer, has_closed_hold) = round.instrument(span).await;
        if let Some(hold) = hold {
            let row = RowId::of((tenant, &hold));
            if has_closed_hold {
                let write = Box::new(move |session: &mut dyn Session| {
                    inventory.keep_closed(&hold, session)
                });
                closure::with_state(|state| {
                    state.obligations.insert(row, Obligation { write, is_superseded: false })
                });
            } else if answer
                .as_ref()
                .is_ok_and(|answer| !answer.receipt.replayed && answer.receipt.hold.is_some())
            {
                // The closure has undone the closing, and has gone on with the hold.
                closure::with_state(|state| {
                    state.obligations.get_mut(&row).map(|it| it.is_superseded = true)
                });
            }
        }
        answer.map(present)
    }

    fn needs_callers_key(&self) -> bool {
        matches!(self.draft, Ok((Verb::ConfirmPart(Rest::Keep), _)))
    }

    fn into_parts(self) -> Parts<T> {
        let lacks_key = self.key.is_none() && self.needs_callers_key();
        let command = self.draft.and_then(|(verb, lines)| {
            for (what, name) in
                [("key", &self.key), ("order's key", &self.order), ("actor", &self.actor)]
            {
                name.as_ref().map_or(Ok(()), |name| check_name(what, name))?;
            }
            check_text("reason", self.reason.as_deref().unwrap_or_default(), MAX_REASON_BYTES)?;
            if lacks_key {
                return Err(Error::invalid(
                    "a partial confirm that keeps the rest needs a key, to tell it from its repeat",
                ));
            }
            let sourcing = self.options.as_ref().and_then(|it| it.terms.sourcing.as_ref());
            if sourcing.is_some_and(|it| it.locations.is_empty()) {
                return Err(Error::invalid("`split` needs `sourced_from`"));
            }
            let lines = lines.into_iter().collect();
            let intent = Intent { verb, lines, order: self.order, options: self.options };
            Ok(Command {
                fingerprint: intent.fingerprint(),
                intent,
                tenant: self.inventory.tenant_name()?,
                key: self.key.unwrap_or_else(generate_key),
                reason: self.reason.filter(|reason| !reason.is_empty()),
                actor: self.actor,
            })
        });
        let command = command.inspect_err(|error| telemetry::answered(Err(error)));
        Parts {
            inventory: self.inventory,
            command,
            host_rows: self.host_rows,
            timeout: self.timeout,
            present: self.present,
        }
    }
}

/// A request that has been validated.
struct Parts<T> {
    inventory: InventoryRepository,
    command: Result<Command>,
    host_rows: Vec<HostRow>,
    timeout: Duration,
    present: fn(Answer) -> T,
}

/// Keys in the order of time land side by side in the index.
fn generate_key() -> SmolStr {
    SmolStr::new(Uuid::now_v7().simple().encode_lower(&mut Uuid::encode_buffer()))
}

fn span(command: &Command) -> Span {
    debug_span!(
        "stockroom.request",
        kind = command.intent.verb.kind().as_str(),
        lines = command.intent.lines.len()
    )
}

impl<T> IntoFuture for Request<T> {
    type Output = Result<T>;
    type IntoFuture = Response<T>;

    /// Queues the request at once.
    fn into_future(mut self) -> Response<T> {
        if self.key.is_none() && !self.needs_callers_key() {
            self.key = Some(generate_key());
        }
        let key = self.key.clone().unwrap_or_default();
        let Parts { inventory, command, host_rows, timeout, present } = self.into_parts();
        let reply = command.map(|command| {
            let span = span(&command);
            inventory
                .shared
                .queue
                .submit(command, host_rows, timeout)
                .into_future()
                .instrument(span)
        });
        Response { key, reply, present }
    }
}

/// The future of a [`Request`] that has been queued. Dropping it loses only the answer.
#[must_use = "the request goes on, but its answer is lost unless this is awaited"]
pub struct Response<T = Receipt> {
    key: SmolStr,
    reply: Result<Instrumented<Awaited>>,
    present: fn(Answer) -> T,
}

impl<T> Response<T> {
    /// The request's idempotency key: the caller's, or a generated one. Note it before a timeout or
    /// a `select!` can drop the future, to find or repeat the request later.
    pub fn key(&self) -> &str {
        &self.key
    }
}

impl<T> Future for Response<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let present = self.present;
        match &mut self.reply {
            Ok(reply) => Pin::new(reply).poll(context).map_ok(present),
            Err(error) => Poll::Ready(Err(error.clone())),
        }
    }
}

impl<T> fmt::Debug for Request<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request")
            .field("draft", &self.draft)
            .field("key", &self.key)
            .finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for Response<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Response").field("key", &self.key).finish_non_exhaustive()
    }
}
