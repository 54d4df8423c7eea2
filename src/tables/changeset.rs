//! Takes a derived changeset apart: its assignment of the version must be left out, and none of the
//! others may be optional.

use std::any::TypeId;

use diesel::backend::Backend;
use diesel::query_builder::QueryFragment;

/// What `#[derive(AsChangeset)]` makes: a tuple of `column = value`, each with a type of its own.
pub trait Assignments<DB: Backend + 'static> {
    fn each<'a>(&'a self, visit: impl FnMut(TypeId, &'a dyn QueryFragment<DB>));
}

/// A tuple as `(A, (B, ()))`, which traits can recurse over.
pub trait AsList {
    type List;
}

macro_rules! list {
    () => { () };
    ($head:ident $($tail:ident)*) => { ($head, list!($($tail)*)) };
}

macro_rules! tuple {
    ($($name:ident)+) => {
        impl<$($name),+> AsList for ($($name,)+) {
            type List = list!($($name)+);
        }

        impl<DB: Backend + 'static, $($name: QueryFragment<DB> + 'static),+> Assignments<DB> for ($($name,)+) {
            #[expect(non_snake_case, reason = "each element is named after its type")]
            fn each<'a>(&'a self, mut visit: impl FnMut(TypeId, &'a dyn QueryFragment<DB>)) {
                let ($($name,)+) = self;
                $(visit(TypeId::of::<$name>(), $name);)+
            }
        }
    };
}

macro_rules! tuples {
    () => {};
    ($head:ident $($tail:ident)*) => {
        tuple!($head $($tail)*);
        tuples!($($tail)*);
    };
}

// Up to Diesel's `64-column-tables`.
tuples! {
    C1 C2 C3 C4 C5 C6 C7 C8 C9 C10 C11 C12 C13 C14 C15 C16 C17 C18 C19 C20 C21 C22 C23 C24 C25
    C26 C27 C28 C29 C30 C31 C32 C33 C34 C35 C36 C37 C38 C39 C40 C41 C42 C43 C44 C45 C46 C47 C48
    C49 C50 C51 C52 C53 C54 C55 C56 C57 C58 C59 C60 C61 C62 C63 C64
}

/// Refuses at compile time a model whose changeset skips `None`, and so could never clear a column.
///
/// No bound can say "not an `Option`". But `probe.on_none()` resolves to `Skipping` if that
/// applies, and only otherwise, with one more reference, to `Writing`.
#[doc(hidden)]
pub mod nulls {
    use std::marker::PhantomData;

    use diesel::AsChangeset;

    use super::AsList;

    /// A list with an optional assignment at `Position`.
    pub trait HasOptional<Position> {}

    pub struct Here;
    pub struct Later<P>(P);
    pub struct Embedded<P>(P);

    impl<H, T> HasOptional<Here> for (Option<H>, T) {}
    impl<H, T: HasOptional<P>, P> HasOptional<Later<P>> for (H, T) {}
    impl<H: AsList<List: HasOptional<P>>, T, P> HasOptional<Embedded<P>> for (H, T) {}

    pub struct Probe<Model>(PhantomData<Model>);

    pub trait Skipping<Position> {
        fn on_none(&self) -> SkipsNone {
            SkipsNone
        }
    }

    impl<M: AsChangeset<Changeset: AsList<List: HasOptional<P>>>, P> Skipping<P> for Probe<M> {}

    pub trait Writing {
        fn on_none(&self) -> SetsNull {
            SetsNull
        }
    }

    impl<M> Writing for &Probe<M> {}

    pub struct SetsNull;
    pub struct SkipsNone;

    #[diagnostic::on_unimplemented(
        message = "this model would skip a field that is `None`, instead of writing NULL",
        label = "add `#[diesel(treat_none_as_null = true)]` to this model"
    )]
    pub trait WritesNull {}

    #[diagnostic::do_not_recommend]
    impl WritesNull for SetsNull {}

    pub fn require_null(_: impl WritesNull) {}
}
