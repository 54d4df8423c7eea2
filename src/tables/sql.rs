//! The statements on a model's table, and the only place that spells out Diesel's bounds.

use std::any::TypeId;
use std::marker::PhantomData;

use diesel::backend::Backend;
use diesel::deserialize::FromSqlRow;
use diesel::expression::QueryMetadata;
use diesel::expression::{AsExpression, Expression};
use diesel::expression_methods::EqAll;
use diesel::query_builder::{AstPass, InsertStatement, Query, QueryFragment, QueryId};
use diesel::query_dsl::methods::ExecuteDsl;
use diesel::serialize::ToSql;
use diesel::sql_types::{BigInt, SqlType};
use diesel::{AsChangeset, Column, Insertable, QueryResult, Selectable, Table, dsl};

use super::Versioned;
use super::changeset::Assignments;
use crate::SupportedConnection;
use crate::db::{Dialect, Fault, Lock, Session};
use Part::{Fragment, Name, Number, Text};

/// A Diesel connection that can store the model `T`: plain, pooled or wrapped.
///
/// It is implemented for every connection whose backend has the types of the model's fields.
pub trait ConnectionFor<T: Versioned> {
    #[doc(hidden)]
    fn session(&mut self) -> &mut dyn Session;
    #[doc(hidden)]
    fn select_row(&mut self, id: &T::Id, lock: Lock) -> Result<Option<T>, Fault>;
    #[doc(hidden)]
    fn insert_row(&mut self, row: &T) -> Result<(), Fault>;
    /// Says whether the row was there at `version`.
    #[doc(hidden)]
    fn write_row(&mut self, id: &T::Id, version: i64, write: Write<T>) -> Result<bool, Fault>;
}

/// What to do to a row, if it has the expected version.
pub enum Write<'r, T> {
    Update(&'r T),
    Touch,
    Delete,
}

type PrimaryKey<T> = <<T as diesel::associations::HasTable>::Table as Table>::PrimaryKey;
type Selected<T, DB> = <<T as Selectable<DB>>::SelectExpression as Expression>::SqlType;
type VersionSqlType<T> = <<T as Versioned>::Column as Expression>::SqlType;
type SetVersion<T> = dsl::Eq<<T as Versioned>::Column, <T as Versioned>::Version>;

impl<T, C, DB> ConnectionFor<T> for C
where
    C: SupportedConnection<Backend = DB>,
    DB: Backend + QueryMetadata<Selected<T, DB>> + 'static,
    T: Versioned + Selectable<DB> + Insertable<T::Table> + FromSqlRow<Selected<T, DB>, DB>,
    T::Table: QueryFragment<DB>,
    T::SelectExpression: QueryFragment<DB>,
    T::Changeset: Assignments<DB>,
    T::Version: AsExpression<VersionSqlType<T>>,
    VersionSqlType<T>: SqlType,
    SetVersion<T>: AsChangeset<Changeset: 'static>,
    PrimaryKey<T>: EqAll<T::Id, Output: QueryFragment<DB>>,
    InsertStatement<T::Table, T::Values>: ExecuteDsl<C>,
    i64: ToSql<BigInt, DB>,
{
    fn session(&mut self) -> &mut dyn Session {
        self
    }

    fn select_row(&mut self, id: &T::Id, lock: Lock) -> Result<Option<T>, Fault> {
        let (table, dialect) = (T::table(), self.dialect());
        if (dialect, lock) == (Dialect::Sqlite, Lock::Wait) {
            // Writing first takes the write lock. After a read, SQLite would not wait for it.
            let version = Name(T::Column::NAME);
            let nothing = [version, Text(" = "), version, Text(" WHERE false")];
            let update = [Text("UPDATE "), Fragment(&table), Text(" SET ")];
            self.execute_returning_count(&Statement::command(&[&update, &nothing]))?;
        }
        let (columns, key) = (T::construct_selection(), table.primary_key().eq_all(id.clone()));
        let select = [Text("SELECT "), Fragment(&columns), Text(" FROM "), Fragment(&table)];
        let filter = [Text(" WHERE "), Fragment(&key), Text(" "), Text(dialect.lock(lock))];
        let clauses = [&select[..], &filter];
        let mut read = || {
            let mut rows = self.load(Statement::<DB, Selected<T, DB>>(&clauses, PhantomData))?;
            let row = rows.next().transpose()?.map(|row| T::build_from_row(&row));
            row.transpose().map_err(diesel::result::Error::DeserializationError)
        };
        Ok(read().inspect_err(|_| self.forget_statements())?)
    }

    fn insert_row(&mut self, row: &T) -> Result<(), Fault> {
        ExecuteDsl::execute(diesel::insert_into(T::table()).values(row.clone()), self)?;
        Ok(())
    }

    fn write_row(&mut self, id: &T::Id, expected: i64, write: Write<T>) -> Result<bool, Fault> {
        let (table, version) = (T::table(), Name(T::Column::NAME));
        let key = table.primary_key().eq_all(id.clone());
        let changeset = match write {
            Write::Update(row) => Some(row.clone().as_changeset()),
            Write::Touch | Write::Delete => None,
        };
        let mut assignments = Vec::new();
        if let Some(changeset) = &changeset {
            changeset.each(|assigns, assignment| {
                if assigns != TypeId::of::<<SetVersion<T> as AsChangeset>::Changeset>() {
                    assignments.extend([Fragment(assignment), Text(", ")]);
                }
            });
        }
        let update = [Text("UPDATE "), Fragment(&table), Text(" SET ")];
        let raise = [version, Text(" = "), version, Text(" + 1")];
        let delete = [Text("DELETE FROM "), Fragment(&table)];
        let guard = [
            Text(" WHERE "),
            Fragment(&key),
            Text(" AND "),
            version,
            Text(" = "),
            Number(expected),
        ];
        let clauses: &[&[_]] = match write {
            Write::Update(_) | Write::Touch => &[&update, &assignments, &raise, &guard],
            Write::Delete => &[&delete, &guard],
        };
        Ok(self.execute_returning_count(&Statement::command(clauses))? > 0)
    }
}

/// Clauses that are prepared once for each connection, as Diesel's own `UPDATE` never is.
struct Statement<'a, DB, Row>(&'a [&'a [Part<'a, DB>]], PhantomData<Row>);

enum Part<'a, DB> {
    Text(&'static str),
    Name(&'static str),
    Number(i64),
    Fragment(&'a dyn QueryFragment<DB>),
}

impl<DB> Clone for Part<'_, DB> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<DB> Copy for Part<'_, DB> {}

impl<'a, DB> Statement<'a, DB, ()> {
    fn command(clauses: &'a [&'a [Part<'a, DB>]]) -> Self {
        Self(clauses, PhantomData)
    }
}

impl<DB: Backend, Row> QueryFragment<DB> for Statement<'_, DB, Row>
where
    i64: ToSql<BigInt, DB>,
{
    fn walk_ast<'b>(&'b self, mut pass: AstPass<'_, 'b, DB>) -> QueryResult<()> {
        for part in self.0.iter().copied().flatten() {
            match part {
                Text(text) => pass.push_sql(text),
                Name(name) => pass.push_identifier(name)?,
                Number(number) => pass.push_bind_param::<BigInt, _>(number)?,
                Fragment(fragment) => fragment.walk_ast(pass.reborrow())?,
            }
        }
        Ok(())
    }
}

impl<DB, Row> QueryId for Statement<'_, DB, Row> {
    type QueryId = ();
    const HAS_STATIC_QUERY_ID: bool = false;
}

impl<DB, Row> Query for Statement<'_, DB, Row> {
    type SqlType = Row;
}
