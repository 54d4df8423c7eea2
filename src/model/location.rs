use smol_str::SmolStr;

use crate::Result;
use crate::limits::check_name;

/// Where items are kept. Any string converts into one, and `None` into the default location.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Location(pub(crate) Option<SmolStr>);

impl Location {
    /// Its name, or `None` for the default location.
    pub fn name(&self) -> Option<&str> {
        self.0.as_deref()
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.name().map_or(Ok(()), |name| check_name("location", name))
    }
}

impl<S: AsRef<str> + ?Sized> From<&S> for Location {
    fn from(name: &S) -> Self {
        Self(Some(SmolStr::new(name)))
    }
}

impl From<String> for Location {
    fn from(name: String) -> Self {
        Self(Some(name.into()))
    }
}

impl From<Option<&str>> for Location {
    fn from(name: Option<&str>) -> Self {
        Self(name.map(SmolStr::new))
    }
}

impl From<&Location> for Location {
    fn from(location: &Location) -> Self {
        location.clone()
    }
}

/// How an order may be [split](crate::Request::split) when no one location has all of it on hand.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize, serde::Deserialize),
    serde(rename_all = "snake_case")
)]
pub enum Split {
    /// A line may come from several locations.
    #[default]
    Freely,
    /// Each line comes from one location, and so does each kit with all its parts.
    BetweenLines,
    /// The whole order comes from one location.
    Never,
}
