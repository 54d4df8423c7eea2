//! Tells a repeated request from a different one under the same key.
//!
//! Fingerprints are stored, so this encoding never changes. It leaves out what an honest retry
//! may vary: line order, durations, reason and actor.

use sha2::{Digest, Sha256};

use super::{Candidates, Intent, Options, Verb};
use crate::model::Basis;
use crate::{ItemKey, Rest, Split};

/// Half a SHA-256 digest, so that nobody can craft two orders that pass for each other.
pub type Fingerprint = [u8; 16];

#[derive(Default)]
struct Encoder(Sha256);

impl Encoder {
    /// Names hold no NUL, so it can end each of them.
    fn text(&mut self, text: &str) {
        self.0.update(text);
        self.0.update([0]);
    }

    fn number(&mut self, number: i64) {
        self.0.update(number.to_be_bytes());
    }

    fn line(&mut self, (item, quantity): &(ItemKey, i64)) {
        self.text(item.sku());
        self.text(item.location().unwrap_or_default());
        self.number(*quantity);
    }

    /// No item's line starts with an empty name, so one can start what follows the lines.
    fn section(&mut self, name: &str) {
        self.text("");
        self.text(name);
    }

    fn options(&mut self, options: &Options) {
        let Options { terms, candidates, expected, destination, is_dry_run } = options;
        if let Some(lines) = expected {
            self.section("expecting");
            lines.iter().for_each(|line| self.line(line));
        }
        if let Some(location) = destination {
            self.section("to");
            self.text(location.name().unwrap_or_default());
        }
        if *is_dry_run {
            self.section("dry run");
        }
        if let Some(candidates) = candidates {
            self.section("choice");
            self.0.update(candidates.digest);
        }
        if let Some(sourcing) = &terms.sourcing {
            self.section(match sourcing.split {
                Split::Freely => "from",
                Split::BetweenLines => "whole lines from",
                Split::Never => "all from",
            });
            self.number(sourcing.locations.len() as i64);
            sourcing.locations.iter().for_each(|it| self.text(it.name().unwrap_or_default()));
        }
        if let Some(limit) = &terms.limit {
            self.section("limit");
            self.line(&(limit.row.clone(), limit.most));
        }
    }

    fn finish(self) -> Fingerprint {
        let digest = self.0.finalize();
        std::array::from_fn(|index| digest[index])
    }
}

impl Intent {
    pub fn fingerprint(&self) -> Fingerprint {
        let Self { verb, lines, order, options } = self;
        let mut encoder = Encoder::default();
        encoder.text(verb.kind().as_str());
        encoder.text(match verb {
            Verb::ConfirmPart(Rest::Keep) => "keep",
            Verb::ConfirmPart(Rest::Release) => "release",
            _ => "",
        });
        encoder.text(order.as_deref().unwrap_or_default());
        for (index, line) in lines.iter().enumerate() {
            encoder.line(line);
            if let Verb::Stocktake { counts, .. } = verb {
                let numbers = match counts[index].basis {
                    Basis::Exact(read) => [read.id, read.version, read.stock, 0],
                    Basis::AsOf(read) => [read.id, read.version, read.stock, 1],
                    Basis::Time(micros) => [micros, counts[index].creates.into(), 0, 2],
                };
                numbers.into_iter().for_each(|number| encoder.number(number));
            }
        }
        if let Verb::DefineKit(recipe) = verb {
            recipe.iter().for_each(|part| encoder.line(part));
        }
        options.iter().for_each(|options| encoder.options(options));
        encoder.finish()
    }
}

impl Candidates {
    pub fn new(lines: Vec<(ItemKey, i64)>, ends: Vec<usize>, count: Option<i64>) -> Self {
        let mut candidates = Self { lines, ends, count, digest: Fingerprint::default() };
        let mut encoder = Encoder::default();
        encoder.number(count.unwrap_or(0));
        for index in 0..candidates.len() {
            candidates.get(index).iter().for_each(|line| encoder.line(line));
            encoder.text("");
        }
        candidates.digest = encoder.finish();
        candidates
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Count;

    /// The expected digests were computed from the encoding with another SHA-256 implementation.
    #[test]
    fn stored_fingerprints_stay_valid() {
        let lines = [(ItemKey::at("ticket", "berlin"), 2)];
        let hex = |verb, order: Option<&str>| {
            let intent = Intent {
                verb,
                lines: lines.iter().cloned().collect(),
                order: order.map(Into::into),
                options: None,
            };
            u128::from_be_bytes(intent.fingerprint())
        };
        assert_eq!(hex(Verb::Take, None), 0x73aa155adf9c03176b6251abd3f95dbd);
        let part = Verb::ConfirmPart(Rest::Keep);
        assert_eq!(hex(part, Some("cart")), 0x4b6bdd289cee1c1636dcb246a094f4ff);
        let counts = vec![Count::as_of(&lines[0].0, 2, "7.8.9".parse().unwrap())];
        let stocktake =
            Verb::Stocktake { counts, each: true, writes_all: false, invalid: Vec::new() };
        assert_eq!(hex(stocktake, None), 0x01329686b8abe68d43070175d0726771);
    }
}
