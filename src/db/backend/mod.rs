//! How each Diesel backend binds and decodes values.

// With no backend feature on, only the cache is of use.
#![cfg_attr(
    not(any(feature = "sqlite", feature = "mysql", feature = "postgres")),
    allow(unused_macros)
)]

use chrono::NaiveDateTime;
use diesel::backend::Backend;
use diesel::expression::QueryMetadata;
use diesel::query_builder::AstPass;
use diesel::sql_types::Untyped;
use diesel::{QueryResult, deserialize};

use super::Dialect;
use super::statement::Value;

/// A backend that Stockroom runs on. No other crate can name this trait, which seals it.
pub trait Supported: Backend + QueryMetadata<Untyped> + 'static {
    const DIALECT: Dialect;

    fn bind<'b>(pass: &mut AstPass<'_, 'b, Self>, value: &'b Value) -> QueryResult<()>;
    fn int(raw: Self::RawValue<'_>) -> deserialize::Result<i64>;
    fn flag(raw: Self::RawValue<'_>) -> deserialize::Result<bool>;
    fn time(raw: Self::RawValue<'_>) -> deserialize::Result<NaiveDateTime>;
    fn text(raw: Self::RawValue<'_>) -> deserialize::Result<String>;
    fn bytes(raw: Self::RawValue<'_>) -> deserialize::Result<Vec<u8>>;
}

/// The code is the same for all backends, but Diesel's conversions are only known for each one.
macro_rules! support {
    ($backend:ty, $dialect:ident, $time:ty, $bind_array:expr) => {
        const _: () = {
            use diesel::deserialize::{FromSql, Result};
            use diesel::sql_types::{BigInt, Binary, Bool, Nullable, Text};

            impl Supported for $backend {
                const DIALECT: Dialect = Dialect::$dialect;

                fn bind<'b>(pass: &mut AstPass<'_, 'b, Self>, value: &'b Value) -> QueryResult<()> {
                    match value {
                        Value::Int(number) => pass.push_bind_param::<BigInt, _>(number),
                        Value::Flag(flag) => pass.push_bind_param::<Bool, _>(flag),
                        Value::Text(text) => pass.push_bind_param::<Nullable<Text>, _>(text),
                        Value::Bytes(bytes) => pass.push_bind_param::<Nullable<Binary>, _>(bytes),
                        Value::Time(time) => pass.push_bind_param::<$time, _>(time),
                        Value::Array(values) => $bind_array(pass, values),
                    }
                }

                fn int(raw: Self::RawValue<'_>) -> Result<i64> {
                    FromSql::<BigInt, Self>::from_sql(raw)
                }

                fn flag(raw: Self::RawValue<'_>) -> Result<bool> {
                    FromSql::<Bool, Self>::from_sql(raw)
                }

                fn time(raw: Self::RawValue<'_>) -> Result<NaiveDateTime> {
                    FromSql::<$time, Self>::from_sql(raw)
                }

                fn text(raw: Self::RawValue<'_>) -> Result<String> {
                    FromSql::<Text, Self>::from_sql(raw)
                }

                fn bytes(raw: Self::RawValue<'_>) -> Result<Vec<u8>> {
                    FromSql::<Binary, Self>::from_sql(raw)
                }
            }
        };
    };
}

#[cfg(feature = "postgres")]
mod pg_array;

#[cfg(feature = "postgres")]
support!(diesel::pg::Pg, Postgres, diesel::sql_types::Timestamptz, pg_array::bind);
#[cfg(feature = "mysql")]
support!(diesel::mysql::Mysql, Mysql, diesel::sql_types::Datetime, no_arrays);
#[cfg(feature = "mysql")]
support!(diesel::mariadb::Mariadb, Mysql, diesel::sql_types::Datetime, no_arrays);
#[cfg(feature = "sqlite")]
support!(diesel::sqlite::Sqlite, Sqlite, diesel::sql_types::Timestamp, no_arrays);

#[cfg(any(feature = "mysql", feature = "sqlite"))]
fn no_arrays<P>(_: P, _: &[Value]) -> QueryResult<()> {
    let problem = "only PostgreSQL has array parameters";
    Err(diesel::result::Error::QueryBuilderError(problem.into()))
}
