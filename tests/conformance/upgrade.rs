//! Data from before the latest migration.

use stockroom::migrations::Backend;
use stockroom::{Error, HoldState, Listing};

use super::shop::{HOUR, Shop, refused};

#[test]
fn data_of_the_first_format_migrates_whole() {
    let shop = Shop::with(&[("A", 10)]);
    let sale = || shop.take([("A", 2)]).key("sale");
    let reserve = |key| shop.reserve([("A", 1)], HOUR).key(key);
    let first = sale().run().unwrap();
    reserve("lapsed").run().unwrap();
    reserve("open").run().unwrap();
    shop.extend("open", HOUR * 3).run().unwrap();
    shop.pass(HOUR);
    let before = shop.item("A").unwrap();

    let migrations = Backend::of(&shop.scratch.url).unwrap().migrations();
    migrations[1..].iter().rev().for_each(|migration| shop.sql().run(migration.down));
    shop.sql().run("DELETE FROM __diesel_schema_migrations WHERE version NOT LIKE '%001'");
    refused!(shop.instance().take([("A", 1)]).run(), Error::SchemaMissing { .. });

    let upgraded = shop.instance();
    upgraded.migrate().unwrap();
    assert_eq!(upgraded.item("A").unwrap(), before);
    // This settles the lapse, in a commit that must not be taken for the reserve's own.
    refused!(reserve("lapsed").run(), Error::HoldClosed { state: HoldState::Lapsed, .. });
    let again = sale().run().unwrap();
    assert_eq!((again.replayed, again.lines), (true, first.lines));
    assert_eq!(upgraded.confirm("open").run().unwrap().lines[0].stock, 7);
    assert_eq!(upgraded.audit(&Listing::first(1)).unwrap().items, []);
}
