use crate::ItemKey;

/// An item with a number of units: a pair such as `("mug", 2)`, or a reference to one. So a verb
/// takes `&cart` for a `Vec<(String, i64)>`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a line of an order",
    note = "a line is a pair of a SKU or an `ItemKey`, and an `i64`"
)]
pub trait IntoLine {
    /// The item and its units.
    fn into_line(self) -> (ItemKey, i64);
}

impl<K: Into<ItemKey>> IntoLine for (K, i64) {
    fn into_line(self) -> (ItemKey, i64) {
        (self.0.into(), self.1)
    }
}

impl<'l, K> IntoLine for &'l (K, i64)
where
    &'l K: Into<ItemKey>,
{
    fn into_line(self) -> (ItemKey, i64) {
        ((&self.0).into(), self.1)
    }
}
