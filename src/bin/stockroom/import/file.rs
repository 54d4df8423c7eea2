//! Reads a file of counts, all of it, so that nothing is written unless every line is right.

use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use csv::StringRecord;
use stockroom::ItemKey;
use stockroom::limits::MAX_NAME_BYTES;

use super::number;
use super::records::{MAX_BYTES, Records, unreadable, wrong};
use crate::exit::Usage;

const MAX_ROWS: usize = 10_000_000;

/// The header is looked for among so many rows.
const TITLE_ROWS: usize = 100;

/// And in so many bytes.
const TITLE_BYTES: u64 = 1 << 20;

pub struct Row {
    pub item: ItemKey,
    pub stock: i64,
    pub line: usize,
}

/// Where the columns are.
struct Header {
    delimiter: u8,
    /// The header's own place among the file's rows.
    row: usize,
    width: usize,
    sku: usize,
    stock: usize,
    location: Option<usize>,
}

/// Gives the rows in the order of their items. Those without a location are at `location`.
pub fn read(input: impl Read, location: Option<&str>) -> Result<Vec<Row>> {
    let (mut input, mut head) = (input.take(MAX_BYTES + 1), Vec::new());
    input.by_ref().take(TITLE_BYTES).read_to_end(&mut head).context(unreadable())?;
    let header = find_header(&head)?;
    let (mut records, mut rows) = (Records::new(head.chain(input), header.delimiter), Vec::new());
    for _ in 0..=header.row {
        records.next()?;
    }
    while let Some((line, record)) = records.next()? {
        let row = header.parse(record, location).map_err(|problem| wrong(line, problem))?;
        rows.extend(row.map(|(item, stock)| Row { item, stock, line }));
        ensure!(
            rows.len() <= MAX_ROWS,
            wrong(line, format!("there are more than the limit of {MAX_ROWS} rows"))
        );
    }
    if ends_with_total(&rows) {
        rows.pop();
    }
    rows.sort_unstable_by(|a, b| (&a.item, a.line).cmp(&(&b.item, b.line)));
    let repeats = rows.array_windows().filter(|[a, b]| a.item == b.item);
    if let Some([first, again]) = repeats.min_by_key(|[_, again]| again.line) {
        bail!(wrong(again.line, format!("item {} is on line {} already", first.item, first.line)));
    }
    Ok(rows)
}

/// Whether the last row is named as a total, and is that of the others.
fn ends_with_total(rows: &[Row]) -> bool {
    rows.split_last().is_some_and(|(last, others)| {
        let name = last.item.sku().trim_end_matches(':').to_lowercase();
        ["total", "totals", "grand total", "sum"].contains(&&*name)
            && others.iter().map(|row| i128::from(row.stock)).sum::<i128>() == last.stock.into()
    })
}

/// The delimiter is the one that makes a header of some row.
fn find_header(head: &[u8]) -> Result<Header> {
    let mut first_error = None;
    for delimiter in *b",;\t|" {
        let mut records = Records::new(head, delimiter);
        for row in 0..TITLE_ROWS {
            // The fault may be that of the delimiter.
            let next = records.next().map_err(|error| first_error.get_or_insert(error));
            let Ok(Some((line, record))) = next else { break };
            let places = |name| {
                let places = (0..record.len())
                    .filter(|place| cell(record, *place).eq_ignore_ascii_case(name));
                Vec::from_iter(places)
            };
            match ["sku", "stock", "location"].map(places).each_ref().map(Vec::as_slice) {
                [[], _, _] | [_, [], _] => {}
                [&[sku], &[stock], location @ ([] | [_])] => {
                    let (width, location) = (record.len(), location.first().copied());
                    return Ok(Header { delimiter, row, width, sku, stock, location });
                }
                _ => bail!(wrong(line, "the header has `sku`, `stock` or `location` twice")),
            }
        }
    }
    let missing = format!(
        "none of the first {TITLE_ROWS} rows is a header with the columns `sku` and `stock`"
    );
    Err(first_error.unwrap_or_else(|| Usage::new(missing).into()))
}

/// A cell without the spaces around it, or the `="007"` by which exports keep leading zeros.
fn cell(record: &StringRecord, place: usize) -> &str {
    let raw = record.get(place).unwrap_or_default();
    // After a space, the reader takes quotes for text.
    let opening = if raw.starts_with(' ') { "\"" } else { "=\"" };
    let quoted = raw.trim().strip_prefix(opening).and_then(|it| it.strip_suffix('"'));
    quoted.unwrap_or(raw).trim()
}

impl Header {
    /// Gives `None` for a row with nothing in the three columns.
    fn parse(
        &self,
        record: &StringRecord,
        default: Option<&str>,
    ) -> Result<Option<(ItemKey, i64)>, String> {
        let (sku, stock) = (cell(record, self.sku), cell(record, self.stock));
        let location = self.location.map(|place| cell(record, place)).filter(|it| !it.is_empty());
        if sku.is_empty() && stock.is_empty() && location.is_none() {
            return Ok(None);
        }
        // A last delimiter is harmless, unless it may have come from splitting `1,200`.
        let may_be_split = number::parse(cell(record, self.stock + 1)).is_ok();
        if (self.width..record.len()).any(|place| may_be_split || !cell(record, place).is_empty()) {
            let delimiter = char::from(self.delimiter);
            return Err(format!(
                "it has more cells than the header: put a value with {delimiter:?} in quotes"
            ));
        }
        check_name("SKU", sku)?;
        location.map_or(Ok(()), |name| check_name("location", name))?;
        if is_rounded(sku) {
            return Err(format!(
                "the SKU {sku:?} is a number that a spreadsheet has rounded: format its column as text"
            ));
        }
        match number::parse(stock) {
            Ok(stock) => Ok(Some((ItemKey::at(sku, location.or(default)), stock))),
            Err(_) if stock.is_empty() => {
                Err(format!("SKU {sku:?} has no stock: write 0 if there is none"))
            }
            Err(problem) => Err(format!("the stock {:?} {problem}", start(stock))),
        }
    }
}

fn check_name(what: &str, name: &str) -> Result<(), String> {
    match name {
        "" => Err(format!("the {what} is empty")),
        _ if name.contains(char::is_control) => {
            Err(format!("the {what} {:?} has a line break or a control character", start(name)))
        }
        _ if name.len() > MAX_NAME_BYTES => {
            Err(format!("the {what} {:?} is longer than {MAX_NAME_BYTES} bytes", start(name)))
        }
        _ => Ok(()),
    }
}

/// As in `4.00638E+12`, which was a barcode.
fn is_rounded(sku: &str) -> bool {
    sku.split_once("E+").is_some_and(|(digits, power)| {
        power.parse::<u8>().is_ok()
            && digits.replace(',', ".").parse::<f64>().is_ok_and(|it| it < 10.0)
    })
}

fn start(text: &str) -> &str {
    &text[..text.floor_char_boundary(40)]
}
