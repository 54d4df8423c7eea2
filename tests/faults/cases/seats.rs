//! A table of the host's own.

use diesel::prelude::*;

diesel::table!(seats { id -> Integer, price -> Integer, version -> BigInt });

#[derive(Clone, Debug, PartialEq, Queryable, Selectable, Identifiable, Insertable, AsChangeset)]
pub struct Seat {
    pub id: i32,
    pub price: i32,
    pub version: i64,
}

stockroom::versioned!(Seat, seats::version);

/// With seats 1 and 2, at version 0.
pub const CREATE_SEATS: &str = "
    CREATE TABLE seats (id integer PRIMARY KEY, price integer NOT NULL, version bigint NOT NULL);
    INSERT INTO seats VALUES (1, 10, 0), (2, 10, 0)";
