//! Reads and writes of `stockroom_consumers`. A consumer of all tenants has the empty one.

use super::pending::read_position;
use crate::db::{Fault, Row, Session, Statement, Value};
use crate::{Consumer, Position};

/// A consumer's tenant and name.
pub type Name<'n> = (&'n str, &'n str);

fn statement<'a>(sql: &str, numbers: &[i64], (tenant, name): Name<'a>) -> Statement<'a> {
    let values =
        numbers.iter().map(|number| Value::from(*number)).chain([tenant.into(), name.into()]);
    Statement::new(sql, Vec::from_iter(values)).uncached_on_mysql()
}

pub async fn position(
    session: &mut dyn Session,
    name: Name<'_>,
) -> Result<Option<Position>, Fault> {
    let sql = "SELECT last_position, tag FROM stockroom_consumers WHERE tenant = ? AND name = ?";
    Ok(session.collect(&statement(sql, &[], name), read_position).await?.pop())
}

/// Call this before adding a consumer or moving one back. A step of pruning that has not seen the
/// change then fails.
pub async fn stop_pruning(session: &mut dyn Session) -> Result<(), Fault> {
    let sql = "UPDATE stockroom_pruned SET version = version + 1 WHERE tenant = ''";
    session.execute(&Statement::new(sql, []).uncached_on_mysql()).await.map(drop)
}

/// Gives the consumer's position, and adds the consumer if it is new.
pub async fn register(session: &mut dyn Session, name: Name<'_>) -> Result<Position, Fault> {
    stop_pruning(session).await?;
    match position(session, name).await? {
        Some(position) => Ok(position),
        None => set(session, name, Position::START).await.map(|()| Position::START),
    }
}

pub async fn set(session: &mut dyn Session, name: Name<'_>, to: Position) -> Result<(), Fault> {
    let upsert = session.dialect().upsert("tenant, name", &["last_position", "tag"]);
    let sql = format!(
        "INSERT INTO stockroom_consumers (last_position, tag, tenant, name)
         VALUES (?, ?, ?, ?) {upsert}"
    );
    session.execute(&statement(&sql, &[to.number, to.tag], name)).await.map(drop)
}

/// Says whether the consumer was still at `from`.
pub async fn advance(
    session: &mut dyn Session,
    name: Name<'_>,
    from: Position,
    to: Position,
) -> Result<bool, Fault> {
    let sql = "UPDATE stockroom_consumers SET last_position = ?, tag = ?
        WHERE last_position = ? AND tag = ? AND tenant = ? AND name = ?";
    Ok(session.execute(&statement(sql, &[to.number, to.tag, from.number, from.tag], name)).await?
        > 0)
}

/// Says whether there was one.
pub async fn remove(session: &mut dyn Session, name: Name<'_>) -> Result<bool, Fault> {
    let sql = "DELETE FROM stockroom_consumers WHERE tenant = ? AND name = ?";
    Ok(session.execute(&statement(sql, &[], name)).await? > 0)
}

/// The consumers of these tenants, or all. Their lags are not counted yet.
pub async fn list(
    session: &mut dyn Session,
    of: Option<[&str; 2]>,
) -> Result<Vec<Consumer>, Fault> {
    let sql = format!(
        "SELECT tenant, name, last_position, tag FROM stockroom_consumers {} ORDER BY tenant, name",
        if of.is_some() { "WHERE tenant IN (?, ?)" } else { "" }
    );
    let values = Vec::from_iter(of.into_iter().flatten().map(Value::from));
    let read = |row: &mut dyn Row| {
        let tenant = Some(row.text()?).filter(|name| !name.is_empty());
        Ok(Consumer { tenant, name: row.text()?, position: read_position(row)?, lag: 0 })
    };
    session.collect(&Statement::new(sql, values).uncached_on_mysql(), read).await
}

/// Counts the events after each consumer's position, and those that have none yet.
pub async fn count_lags(
    session: &mut dyn Session,
    consumers: &mut [Consumer],
) -> Result<(), Fault> {
    let dialect = session.dialect();
    let unread = dialect
        .sum("CASE WHEN last_position - ? < entries THEN last_position - ? ELSE entries END");
    let pending = dialect.sum("entries");
    for consumer in consumers {
        let own = if consumer.tenant.is_some() { "tenant = ?" } else { "true" };
        let sql = format!(
            "SELECT (SELECT {unread} FROM stockroom_feed WHERE last_position > ? AND {own})
                 + (SELECT {pending} FROM stockroom_pending WHERE {own})"
        );
        let tenant = consumer.tenant.iter().flat_map(|name| [name.as_str(); 2]).map(Value::from);
        let values = [consumer.position.number; 3].map(Value::from).into_iter().chain(tenant);
        let statement = Statement::new(sql, Vec::from_iter(values)).uncached();
        consumer.lag = session.one(&statement, |row| row.int()).await?;
    }
    Ok(())
}
