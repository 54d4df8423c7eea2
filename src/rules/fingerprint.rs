//! Tells a repeated request from a different one under the same key.
//!
//! Fingerprints are stored, so this encoding never changes. It leaves out what an honest retry
//! may vary: line order, durations, reason and actor.

use sha2::{Digest, Sha256};

use super::{Intent, Verb};
use crate::Rest;

/// Half a SHA-256 digest, so that nobody can craft two orders that pass for each other.
pub type Fingerprint = [u8; 16];

impl Intent {
    pub fn fingerprint(&self) -> Fingerprint {
        let Self { verb, lines, order } = self;
        let mut digest = Sha256::new();
        let variant = match verb {
            Verb::ConfirmPart(Rest::Keep) => "keep",
            Verb::ConfirmPart(Rest::Release) => "release",
            _ => "",
        };
        // Names hold no NUL, so it can end each of them.
        for text in [verb.kind().as_str(), variant, order.as_deref().unwrap_or_default()] {
            digest.update(text);
            digest.update([0]);
        }
        for (index, (item, quantity)) in lines.iter().enumerate() {
            for text in [item.sku(), item.location().unwrap_or_default()] {
                digest.update(text);
                digest.update([0]);
            }
            digest.update(quantity.to_be_bytes());
            if let Verb::Stocktake { counts, .. } = verb {
                let (read, keeps_movements) = (counts[index].read, counts[index].keeps_movements);
                for number in [read.id, read.version, read.stock, keeps_movements.into()] {
                    digest.update(number.to_be_bytes());
                }
            }
        }
        let digest = digest.finalize();
        std::array::from_fn(|index| digest[index])
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Count, ItemKey};

    /// The expected digests were computed from the encoding with another SHA-256 implementation.
    #[test]
    fn stored_fingerprints_stay_valid() {
        let lines = vec![(ItemKey::at("ticket", "berlin"), 2)];
        let hex = |verb, order: Option<&str>| {
            let intent = Intent { verb, lines: lines.clone(), order: order.map(Into::into) };
            u128::from_be_bytes(intent.fingerprint())
        };
        assert_eq!(hex(Verb::Take, None), 0x73aa155adf9c03176b6251abd3f95dbd);
        let part = Verb::ConfirmPart(Rest::Keep);
        assert_eq!(hex(part, Some("cart")), 0x4b6bdd289cee1c1636dcb246a094f4ff);
        let counts = vec![Count::as_of(&lines[0].0, 2, "7.8.9".parse().unwrap())];
        let stocktake = Verb::Stocktake { counts, each: true, invalid: Vec::new() };
        assert_eq!(hex(stocktake, None), 0x01329686b8abe68d43070175d0726771);
    }
}
