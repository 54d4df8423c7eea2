//! Faults during a commit that follow one item, which only PostgreSQL's triggers can cause.

use crate::conformance::isolation::assert_isolated;
use crate::support::obstacles::FaultyItem;

#[test]
fn a_call_that_always_loses_its_commit_is_retried_alone() {
    assert_isolated(FaultyItem::losing_its_commit);
}
