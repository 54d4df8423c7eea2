//! The steps of one order, in every sequence.
//!
//! Each sequence has a tenant with one seat. All advance together, so they share their commits.

use futures_lite::future::block_on;
use stockroom::{Error, HoldState, InventoryRepository, Receipt, Request, Result, Subject};

use super::shop::{HOUR, Shop, sold};

/// Hold, pay, cancel, refund and lapse.
const STEPS: [u8; 5] = *b"hpcrl";

/// Room for each step, and for one repeat.
const LENGTH: usize = 6;

fn sequences() -> Vec<Vec<u8>> {
    let mut all = vec![Vec::new()];
    for _ in 0..LENGTH {
        all =
            all.iter().flat_map(|start| STEPS.map(|step| [start, &[step][..]].concat())).collect();
    }
    all.retain(|steps| STEPS.iter().all(|step| steps.contains(step)));
    all
}

/// What a shop has been told of its order.
#[derive(Debug, Default)]
struct Told {
    sales: i64,
    returns: i64,
    /// It was cancelled, its payment was refused and so paid back, or its refund was final.
    called_off: bool,
    rival_holds: bool,
}

struct Order {
    steps: Vec<u8>,
    /// Whether somebody else goes for the seat at each lapse.
    has_rival: bool,
    inventory: InventoryRepository,
    told: Told,
}

impl Order {
    fn request(&self, step: u8) -> Option<Request> {
        let (inventory, seat) = (&self.inventory, [("seat", 1)]);
        Some(match step {
            b'h' => inventory.reserve(seat, HOUR).key("order"),
            b'p' => inventory.confirm_or_take("order"),
            b'c' => inventory.release("order"),
            b'r' => inventory.take_back("order", seat).key("refund"),
            b'l' if self.has_rival => inventory.reserve(seat, HOUR).key("rival"),
            b'x' if self.told.rival_holds => inventory.release("rival"),
            _ => return None,
        })
    }

    fn hear(&mut self, step: u8, answer: Result<Receipt>) {
        use HoldState::{Confirmed, Released};
        let told = &mut self.told;
        match (step, answer) {
            (b'p', Ok(receipt)) => told.sales += i64::from(!receipt.replayed),
            (b'r', Ok(receipt)) => told.returns += i64::from(!receipt.replayed),
            (b'l', answer) => told.rival_holds |= sold(answer),
            (b'p', Err(Error::InsufficientStock { .. }))
            | (b'p', Err(Error::HoldClosed { state: Released, .. }))
            | (b'r', Err(Error::ExceedsOrder { .. }))
            | (b'c', Ok(_)) => told.called_off = true,
            // Too early, and to be sent again.
            (b'p' | b'c', Err(Error::NotFound { subject: Subject::Hold(_), .. }))
            | (b'r', Err(Error::NotFound { subject: Subject::Order(_), .. }))
            | (b'r', Err(Error::NotSoldYet { .. })) => {}
            (b'c', Err(Error::HoldClosed { state: Confirmed, .. })) => assert_eq!(told.sales, 1),
            (b'h', Err(Error::InsufficientStock { .. } | Error::HoldClosed { .. }))
            | (b'h' | b'x', Ok(_)) => {}
            (step, answer) => panic!("{} of {} got {answer:?}", step as char, self.name()),
        }
    }

    fn name(&self) -> String {
        format!("{} {}", self.steps.escape_ascii(), self.has_rival)
    }
}

fn advance(orders: &mut [Order], step: impl Fn(&Order) -> u8) {
    let queue = |order: &Order| order.request(step(order)).map(Request::into_future);
    let queued: Vec<_> = orders.iter().map(queue).collect();
    for (order, response) in orders.iter_mut().zip(queued) {
        if let Some(response) = response {
            order.hear(step(order), block_on(response));
        }
    }
}

#[test]
fn no_sequence_of_steps_ends_both_refunded_and_sold() {
    let shop = Shop::built(InventoryRepository::builder().deadline(HOUR));
    let mut orders = Vec::new();
    for steps in sequences() {
        for has_rival in [false, true] {
            let (steps, inventory) = (steps.clone(), (*shop).clone());
            let order = Order { steps, has_rival, inventory, told: Told::default() };
            orders.push(Order { inventory: shop.tenant(order.name()), ..order });
        }
    }
    let create = |order: &Order| order.inventory.create("seat", 1).into_future();
    let created: Vec<_> = orders.iter().map(create).collect();
    created.into_iter().for_each(|response| drop(block_on(response).unwrap()));

    for index in 0..LENGTH {
        let lapsing = format!("order_key = 'order' AND substr(tenant, {}, 1) = 'l'", index + 1);
        shop.pass_where(HOUR, &lapsing);
        advance(&mut orders, |order| order.steps[index]);
    }
    // The rival leaves, and the webhooks come once more.
    for step in *b"xp" {
        advance(&mut orders, |_| step);
    }

    let counters = "SELECT stock + 10 * reserved AS n FROM stockroom_items ORDER BY tenant";
    orders.sort_by_cached_key(Order::name);
    for (order, counters) in orders.iter().zip(shop.sql().numbers(counters)) {
        let (name, told) = (order.name(), &order.told);
        assert!(told.sales <= i64::from(!told.called_off), "{name}: {told:?}");
        assert!(told.returns <= told.sales, "{name}: {told:?}");
        assert_eq!(counters, 1 - told.sales + told.returns, "{name}: {told:?}");
    }
    let some = |ended: fn(&Told) -> bool| orders.iter().any(|order| ended(&order.told));
    assert!(some(|told| told.called_off) && some(|told| told.returns == 1));
}
