//! The forms that `serde` cannot derive. `docs/integrating.md` lists them all.

use std::error::Error as _;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::{Availability, Error, Item, ItemKey, Position, Revision};

macro_rules! as_text {
    ($($token:ty),+) => {$(
        impl Serialize for $token {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $token {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
            }
        }
    )+};
}

as_text!(Position, Revision);

/// What the database said is left out, as this form is likely to reach a client.
impl Serialize for Error {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Form<'e> {
            #[serde(flatten, serialize_with = "fields")]
            error: &'e Error,
            message: &'e str,
        }
        fn fields<S: Serializer>(error: &&Error, serializer: S) -> Result<S::Ok, S::Error> {
            Error::serialize(error, serializer)
        }
        let (text, cause) = (self.to_string(), self.source().map(|cause| format!(": {cause}")));
        let message = cause.and_then(|cause| text.strip_suffix(&cause)).unwrap_or(&text);
        Form { error: self, message }.serialize(serializer)
    }
}

impl Serialize for Availability {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Form<'a> {
            sku: &'a str,
            total: i64,
            items: Vec<&'a Item>,
        }
        Form { sku: &self.sku, total: self.total(), items: self.items().collect() }
            .serialize(serializer)
    }
}

pub fn refusals<S: Serializer>(
    refused: &[(ItemKey, Error)],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    #[derive(Serialize)]
    struct Form<'r> {
        #[serde(flatten)]
        item: &'r ItemKey,
        error: &'r Error,
    }
    serializer.collect_seq(refused.iter().map(|(item, error)| Form { item, error }))
}
