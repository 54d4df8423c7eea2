//! Counts from a file.

use std::fs::{self, File};

use serde_json::{Value, json};

use crate::rig::{Shop, finish};

crate::on_every_backend!(
    existing_items_change_only_with_a_time,
    an_import_keeps_the_sales_since_and_can_be_resumed,
    a_spreadsheets_file_reads_like_a_clean_one,
    a_wrong_value_is_named_by_its_line_and_nothing_is_written,
);

fn save(shop: &Shop, text: impl AsRef<[u8]>) {
    fs::write(shop.folder.path().join("stock.csv"), text).unwrap();
}

/// Each item as `007@berlin=5`.
fn stocks(shop: &Shop, options: &str) -> String {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let items = shop.json(&format!("list{options}"), 0);
    let items = items.as_array().unwrap().iter();
    Vec::from_iter(
        items.map(|it| format!("{}@{}={}", text(&it["sku"]), text(&it["location"]), it["stock"])),
    )
    .join(" ")
}

fn existing_items_change_only_with_a_time(shop: Shop) {
    save(&shop, "sku,stock\nmug,5\npen,0\n");
    assert_eq!(
        shop.run("import stock.csv", 0).out,
        "2 created, 0 changed, 0 unchanged, 0 not applied.\n"
    );
    let piped = finish(
        shop.command("import -").stdin(File::open(shop.folder.path().join("stock.csv")).unwrap()),
        0,
    );
    assert!(piped.out.starts_with("0 created, 0 changed, 2 unchanged"));

    save(&shop, "sku,stock\nmug,7\npen,0\ncup,1\n");
    let difference = |sku, action, before, after| json!({ "sku": sku, "location": null, "action": action, "before": before, "after": after });
    let differences = json!([difference("cup", "create", 0, 1), difference("mug", "change", 5, 7)]);
    assert_eq!(
        (shop.json("import stock.csv --as-of now --dry-run", 0), shop.rows("ledger")),
        (differences, 2)
    );
    assert!(
        shop.run("import stock.csv", 1)
            .err
            .contains("1 item differs from the file. To change items that exist, pass --as-of")
    );
    assert_eq!(stocks(&shop, ""), "cup@=1 mug@=5 pen@=0");
    assert_eq!(shop.json("import stock.csv --as-of now", 0)["changed"], 1);
    assert_eq!(shop.json("import stock.csv --as-of now", 0)["unchanged"], 3);
    assert_eq!(shop.rows("ledger"), 4);
    for time in ["2020-01-01", "2020-01-01T00:00:00", "2200-01-01T00:00:00Z"] {
        shop.run(&format!("import stock.csv --as-of {time}"), 2);
    }
    assert!(
        shop.run("import stock.csv --as-of 2020-01-01T00:00:00+01:00", 1)
            .err
            .contains("line 2: item \"mug\" has been counted")
    );
}

fn an_import_keeps_the_sales_since_and_can_be_resumed(shop: Shop) {
    shop.run("create pen 9", 0);
    // The first run gets no further than the mugs.
    save(&shop, "sku,stock\nmug,5\n");
    let said = shop.run("import stock.csv --as-of now", 0).err;
    let time = said.trim_end().rsplit(' ').next().unwrap();
    shop.inventory().take([("mug", 1), ("pen", 2)]).run().unwrap();
    save(&shop, "sku,stock\nmug,5\npen,20\n");
    shop.run(&format!("import stock.csv --as-of {time}"), 0);
    assert_eq!(stocks(&shop, ""), "mug@=4 pen@=18");
}

fn a_spreadsheets_file_reads_like_a_clean_one(shop: Shop) {
    let files = [
        "sku,stock,location\n007,5,berlin\n\"a, b\",1200,\n",
        "\u{feff}SKU;Name;Location;Stock\r\n007;\"Mug \"\"tall\"\"\r\nblue\";berlin;5,00\r\n;;;\r\n\r\na, b;Pen;;1 200",
        "Stock report, January\t\t\r\r\" Stock \"\tsku\tlocation\t\r5.0\t=\"007\"\tberlin\t\r1200\ta, b\r",
        "sku,stock,location\n007,5,berlin\n\"a, b\",1200,\nTotal,1205,\n",
        "sep=;\nsku; stock; location\n007; 5; \"berlin\"\n a, b ; +1200;\n",
    ];
    for (index, text) in files.into_iter().enumerate() {
        save(&shop, text);
        shop.run(&format!("import stock.csv --tenant {index}"), 0);
        assert_eq!(
            stocks(&shop, &format!(" --tenant {index}")),
            "007@berlin=5 a, b@=1200",
            "{text:?}"
        );
    }
    shop.run("import stock.csv --location paris", 0);
    assert_eq!(stocks(&shop, ""), "007@berlin=5 a, b@paris=1200");
}

fn a_wrong_value_is_named_by_its_line_and_nothing_is_written(shop: Shop) {
    for (line, cause) in [
        (&b"pen,1.200"[..], "thousands or a fraction"),
        (b"pen,2.5", "not a whole number"),
        (b"pen,", "has no stock"),
        (b",12", "SKU is empty"),
        (b"pen,-1", "takes no backorders"),
        (b"mug,5", "on line 2 already"),
        (b"caf\xe9,1", "not UTF-8"),
        (b"pen,1,200,x", "more cells than the header"),
        (b"4.00638E+12,1", "a spreadsheet has rounded"),
        (b"pen,1,200,", "more cells than the header"),
        (b"pen,1,\"12 inch", "never closed"),
        (b"pen,1,\"big\r\nink,2,\"small\"", "never closed"),
        (b"pen,1,\"big\r\nink,2,\"small", "never closed"),
    ] {
        save(
            &shop,
            [&b"sku,stock,note\r\nmug,5,\"two\nlines\"\r\n\r\n"[..], line, b"\r\ncup,1\r\n"]
                .concat(),
        );
        let error = shop.run("import stock.csv --as-of now", 2).err;
        assert!(error.contains("line 5: ") && error.contains(cause), "{error}");
    }
    for text in ["", "name,quantity\nmug,5\n", "sku,stock,Stock\nmug,5,6\n"] {
        save(&shop, text);
        assert!(shop.run("import stock.csv", 2).err.contains("header"));
    }
    shop.run("import missing.csv", 2);
    assert_eq!(shop.rows("items"), 0);
}
