//! A host's row that fails only at the commit, as one under PostgreSQL's deferred constraints does.

use crate::conformance::batch_writers::{Sale, assert_only_these_fail};

#[test]
fn a_row_that_breaks_a_deferred_foreign_key_fails_alone() {
    let sale = Sale::new();
    sale.shop.sql().run(
        "CREATE TABLE carts AS SELECT generate_series(1, 40)::bigint AS id EXCEPT SELECT 7;
         ALTER TABLE carts ADD PRIMARY KEY (id);
         ALTER TABLE orders ADD FOREIGN KEY (id) REFERENCES carts INITIALLY DEFERRED",
    );
    let outcomes = sale.in_one_round((1..=40).map(|id| sale.order(id)));
    assert_only_these_fail(&outcomes, &[(6, "7")], "foreign key");
    sale.assert_sold((1..=40).filter(|id| *id != 7));
}

#[test]
fn a_row_that_breaks_a_deferred_unique_constraint_is_no_repeated_key() {
    let sale = Sale::new();
    sale.shop
        .sql()
        .run("ALTER TABLE orders DROP CONSTRAINT orders_pkey, ADD UNIQUE (id) INITIALLY DEFERRED");
    let rows = [(1, 1), (2, 2), (11, 1), (3, 3)];
    let outcomes = sale.in_one_round(rows.map(|(key, id)| sale.take(key).with(&sale.orders, id)));
    assert_only_these_fail(&outcomes, &[(2, "11")], "duplicate");
    let direct = sale.take(12).with(&sale.orders, 1).run_on(&mut sale.shop.connection());
    assert_only_these_fail(&[direct], &[(0, "12")], "duplicate");
    sale.assert_sold(1..=3);
}
