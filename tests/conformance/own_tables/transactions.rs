//! Several rows, all or nothing.

use diesel::Connection;
use stockroom::{Error, InventoryRepository};

use super::{CREATE_TICKET, Ticket, Venue, row, sell};
use crate::Conn;
use crate::conformance::shop::{Shop, race, refused};

#[test]
fn a_refusal_leaves_the_callers_transaction_usable() {
    let venue = Venue::new();
    let committed = venue.connection().transaction(|conn| {
        venue.modify(1, sell).run_on(conn)?;
        refused!(venue.insert(&row(2, 1, 0)).run_on(conn), Error::AlreadyExists { .. });
        refused!(venue.update(&row(2, 1, 6)).run_on(conn), Error::Conflict { .. });
        refused!(venue.touch(9).run_on(conn), Error::NotFound { .. });
        assert_eq!(venue.find(1).run_on(conn)?, Some(row(1, 999, 8)));
        assert_eq!(venue.find(1).run()?, Some(row(1, 1000, 7)));
        venue.insert(&row(3, 1, 0)).run_on(conn)
    });
    committed.unwrap();
    assert_eq!(
        [1, 2, 3].map(|id| venue.stored(id)),
        [row(1, 999, 8), row(2, 1000, 7), row(3, 1, 0)]
    );
}

#[test]
fn callers_own_transactions_on_one_row_all_succeed() {
    let venue = Venue::new();
    race(8, |_| venue.connection().transaction(|conn| venue.modify(1, sell).run_on(conn)).unwrap());
    assert_eq!(venue.stored(1), row(1, 992, 15));
}

#[test]
fn a_stale_parent_undoes_the_change_to_its_child() {
    let venue = Venue::new();
    let change = |parent_version| {
        let both = |conn: &mut Conn| {
            venue.modify(2, sell).run_on(conn)?;
            venue.touch(1).if_version(parent_version).run_on(conn)
        };
        venue.transaction(both).run()
    };
    change(7).unwrap();
    refused!(change(7), Error::Conflict { .. });
    assert_eq!([1, 2].map(|id| venue.stored(id)), [row(1, 1000, 8), row(2, 999, 8)]);
}

#[test]
fn own_rows_and_stock_share_one_connection_and_one_commit() {
    let shop = Shop::built(InventoryRepository::builder().connections(1));
    shop.create("parking", 1).run().unwrap();
    shop.sql().run(CREATE_TICKET);
    let tickets = shop.repository::<Ticket>();
    tickets.insert(&row(1, 10, 0)).run().unwrap();
    let parking = || shop.cached_item("parking").run().unwrap().unwrap().stock;
    let both = |conn: &mut Conn| {
        tickets.modify(1, sell).run_on(conn)?;
        shop.take([("parking", 1)]).run_on(conn)
    };
    assert_eq!(parking(), 1);
    tickets.transaction(both).run().unwrap();
    assert_eq!(parking(), 0);
    refused!(shop.transaction(both).run(), Error::InsufficientStock { .. });
    assert_eq!(tickets.find(1).run().unwrap(), Some(row(1, 9, 1)));
}

#[test]
fn a_broken_constraint_leaves_the_callers_transaction_usable() {
    let venue = Venue::new();
    let committed = venue.connection().transaction(|conn| {
        venue.modify(1, sell).run_on(conn)?;
        refused!(venue.update(&row(2, -1, 7)).run_on(conn), Error::Database { .. });
        venue.modify(2, sell).run_on(conn)
    });
    committed.unwrap();
    assert_eq!([1, 2].map(|id| venue.stored(id)), [row(1, 999, 8), row(2, 999, 8)]);
}
