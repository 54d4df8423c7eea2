//! Binds a column of values as one PostgreSQL array.

use diesel::QueryResult;
use diesel::pg::Pg;
use diesel::query_builder::AstPass;
use diesel::serialize::{self, IsNull, Output, ToSql};
use diesel::sql_types::{Array, BigInt, Binary, Bool, Text, Timestamptz};

use crate::db::statement::Value;

pub fn bind<'b>(pass: &mut AstPass<'_, 'b, Pg>, values: &'b [Value]) -> QueryResult<()> {
    match values.first() {
        Some(Value::Flag(_)) => pass.push_bind_param::<Array<Bool>, _>(values),
        Some(Value::Text(_)) => pass.push_bind_param::<Array<Text>, _>(values),
        Some(Value::Bytes(_)) => pass.push_bind_param::<Array<Binary>, _>(values),
        Some(Value::Time(_)) => pass.push_bind_param::<Array<Timestamptz>, _>(values),
        _ => pass.push_bind_param::<Array<BigInt>, _>(values),
    }
}

impl<ST> ToSql<ST, Pg> for Value<'_> {
    fn to_sql<'b>(&'b self, out: &mut Output<'b, '_, Pg>) -> serialize::Result {
        match self {
            Self::Int(number) => ToSql::<BigInt, Pg>::to_sql(number, out),
            Self::Flag(flag) => ToSql::<Bool, Pg>::to_sql(flag, out),
            Self::Text(Some(text)) => ToSql::<Text, Pg>::to_sql(text, out),
            Self::Bytes(Some(bytes)) => ToSql::<Binary, Pg>::to_sql(bytes, out),
            Self::Time(time) => ToSql::<Timestamptz, Pg>::to_sql(time, out),
            Self::Text(None) | Self::Bytes(None) => Ok(IsNull::Yes),
            Self::Array(_) => Err("arrays do not nest".into()),
        }
    }
}
