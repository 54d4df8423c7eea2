//! SQL text with its parameters, as a query that Diesel can run on any backend.

use core::fmt::NumBuffer;

use chrono::{DateTime, NaiveDateTime, Utc};
use diesel::QueryResult;
use diesel::query_builder::{AstPass, Query, QueryFragment, QueryId};
use diesel::sql_types::Untyped;

use super::Dialect;
use super::backend::Supported;

/// A bound parameter. Callers' text reaches the database in no other way.
#[derive(Clone, Debug, PartialEq)]
pub enum Value<'a> {
    Int(i64),
    Flag(bool),
    Text(Option<&'a str>),
    Bytes(Option<&'a [u8]>),
    /// In UTC.
    Time(NaiveDateTime),
    /// Values of one type, at least one. PostgreSQL only.
    Array(Box<[Value<'a>]>),
}

impl Value<'_> {
    /// The NULL of its type, if that type is ever bound as one.
    pub fn null_if_possible(&self) -> Self {
        match self {
            Self::Text(_) => Self::Text(None),
            Self::Bytes(_) => Self::Bytes(None),
            other => other.clone(),
        }
    }

    /// Whether it is NULL, zero or empty.
    pub fn is_blank(&self) -> bool {
        matches!(self, Self::Int(0) | Self::Text(None | Some("")) | Self::Bytes(None))
    }
}

impl From<i64> for Value<'_> {
    fn from(number: i64) -> Self {
        Self::Int(number)
    }
}

impl From<usize> for Value<'_> {
    fn from(count: usize) -> Self {
        Self::Int(count.try_into().unwrap_or(i64::MAX))
    }
}

impl From<bool> for Value<'_> {
    fn from(flag: bool) -> Self {
        Self::Flag(flag)
    }
}

impl<'a> From<&'a str> for Value<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(Some(text))
    }
}

impl<'a> From<Option<&'a str>> for Value<'a> {
    fn from(text: Option<&'a str>) -> Self {
        Self::Text(text)
    }
}

impl From<DateTime<Utc>> for Value<'_> {
    fn from(time: DateTime<Utc>) -> Self {
        Self::Time(time.naive_utc())
    }
}

/// SQL with a `?` for each parameter.
///
/// Diesel's query builder cannot be generic over backends, and never caches an `UPDATE` or a bulk
/// insert. This type is prepared once for each text, so the set of cached texts must be finite.
#[derive(Debug)]
pub struct Statement<'a> {
    pub sql: String,
    pub values: Vec<Value<'a>>,
    caching: Caching,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Caching {
    Always,
    ExceptOnMysql,
    Never,
}

impl<'a> Statement<'a> {
    pub fn new(sql: impl Into<String>, values: impl Into<Vec<Value<'a>>>) -> Self {
        Self { sql: sql.into(), values: values.into(), caching: Caching::Always }
    }

    /// Keeps it out of the cache on MySQL, where all clients of a server share one allowance of
    /// prepared statements, 16,382 by default. Only what a single sale needs is cached there.
    pub fn uncached_on_mysql(self) -> Self {
        Self { caching: Caching::ExceptOnMysql, ..self }
    }

    pub fn is_cached(&self, dialect: Dialect) -> bool {
        match self.caching {
            Caching::Always => true,
            Caching::ExceptOnMysql => dialect != Dialect::Mysql,
            Caching::Never => false,
        }
    }

    pub fn uncached(self) -> Self {
        Self { caching: Caching::Never, ..self }
    }
}

/// A statement as it is sent.
pub struct Sent<'s> {
    statement: &'s Statement<'s>,
    /// The text between the parameters. Diesel walks a query four times, so it is split only once.
    pieces: Vec<&'s str>,
    in_transaction: bool,
}

impl<'s> Sent<'s> {
    pub fn new(statement: &'s Statement<'s>, in_transaction: bool) -> Self {
        let mut pieces = Vec::with_capacity(statement.values.len() + 1);
        // The pieces are short, so this pattern's plain loop beats the search for a single `char`.
        pieces.extend(statement.sql.split(['?']));
        Self { statement, pieces, in_transaction }
    }
}

impl<DB: Supported> QueryFragment<DB> for Sent<'_> {
    fn walk_ast<'b>(&'b self, mut pass: AstPass<'_, 'b, DB>) -> QueryResult<()> {
        let is_cached = self.statement.is_cached(DB::DIALECT);
        if !is_cached {
            pass.unsafe_to_cache_prepared();
        }
        let mut values = self.statement.values.iter();
        for text in &self.pieces {
            pass.push_sql(text);
            match values.next() {
                // In a statement that it prepares anew, MySQL is faster with a literal.
                Some(Value::Int(number)) if DB::DIALECT == Dialect::Mysql && !is_cached => {
                    pass.push_sql(number.format_into(&mut NumBuffer::new()));
                }
                Some(value) => DB::bind(&mut pass, value)?,
                None => {}
            }
        }
        // PostgreSQL keeps one plan for each prepared text. The comment keeps the plans that are
        // made under a guard's planner settings apart from the others.
        if DB::DIALECT == Dialect::Postgres && self.in_transaction {
            pass.push_sql(" /* in a transaction */");
        }
        Ok(())
    }
}

impl QueryId for Sent<'_> {
    type QueryId = ();
    const HAS_STATIC_QUERY_ID: bool = false;
}

impl Query for Sent<'_> {
    type SqlType = Untyped;
}
