//! The batch writer has stored one row for each applied call that carried one, and no other.

use std::collections::HashMap;

use super::calls::Stored;
use super::{Books, Kind, Report};
use crate::history::{Call, Outcome, Row};

pub fn check(calls: &[Call], stored: &Stored, books: &Books, report: &mut Report) {
    let mut by_call = HashMap::<_, Vec<_>>::new();
    for row in &books.batch_rows {
        by_call.entry(row.id).or_default().push(row);
    }
    for call in calls {
        let (rows, entries) =
            (by_call.remove(&call.id).unwrap_or_default(), stored.written_by(call));
        let is_acknowledged = matches!(
            &call.outcome,
            Outcome::Receipt { replayed: false, lines, .. } if !lines.is_empty()
        );
        let is_bad = call.row.is_some_and(|row| row != Row::Good);
        let evidence = (call, &rows);
        if call.row.is_some() && (is_acknowledged || !entries.is_empty()) {
            let missing = if is_acknowledged { Kind::LostOrder } else { Kind::Torn };
            report.require(!rows.is_empty(), missing, evidence);
            report.require(rows.len() <= 1, Kind::DoubledOrder, evidence);
            report.require(!is_bad, Kind::Torn, evidence);
            let key = entries.first().and_then(|entry| entry.request_key.as_ref());
            let has_own_receipt = rows.iter().all(|row| Some(&row.request_key) == key);
            report.require(has_own_receipt, Kind::WrongReceipt, evidence);
        } else {
            report.require(rows.is_empty(), Kind::Ghost, evidence);
        }
        let is_blamed =
            matches!(&call.outcome, Outcome::Failed(error) if error.contains("planned_failure"));
        report.require(is_bad || !is_blamed, Kind::Absurd, call);
    }
    report.require(by_call.is_empty(), Kind::Ghost, &by_call);
}
