//! A round that begins while the one before it, on the same items, has yet to commit.

use std::ops::Range;
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::{Duration, SystemTime};

use diesel::prelude::*;
use futures_lite::future::block_on;
use stockroom::{
    BatchWriter, Choice, Error, History, InventoryRepository, Receipt, Request, Response, Result,
};

use crate::conformance::shop::{HOUR, Shop, refused};
use crate::support::obstacles::LONG;
use crate::support::proxy::{Harm, Moment, Proxy};
use crate::{BACKEND, Conn};

/// The calls of one round.
const ROUND: usize = 50;

/// Item A has 1,000 units, and the repository reaches the database through a proxy.
struct Sale {
    inventory: InventoryRepository,
    proxy: Proxy,
    shop: Shop,
}

impl Sale {
    /// Ends with two rounds that have overlapped, so the next two find everything warm.
    fn new() -> Self {
        let shop = Shop::with(&[("A", 1000), ("warm", 1000)]);
        let proxy = Proxy::new(&shop.scratch.url);
        let builder = InventoryRepository::builder().deadline(LONG).round_size(ROUND);
        let sale = Self { inventory: builder.connect(&proxy.url).unwrap(), proxy, shop };
        sale.inventory.take([("A", 1)]).run().unwrap();
        sale.inventory.restock([("A", 1)]).run().unwrap();
        // MySQL cannot give way at a locked row, so it has no successors.
        let version = "SELECT COUNT(*) AS n FROM (SELECT 1) one WHERE VERSION() LIKE '%MariaDB%'";
        let has_successors = !BACKEND.is_mysql() || sale.shop.sql().number(version) == 1;
        let overlapping = (0..200).any(|_| sale.rounds_overlap() || !has_successors);
        assert!(overlapping, "no round has written its entries before the last had committed");
        sale
    }

    fn rounds_overlap(&self) -> bool {
        let ended = Arc::new(Mutex::new(SystemTime::UNIX_EPOCH));
        let note = ended.clone();
        let restocks = (0..2 * ROUND).map(|_| self.inventory.restock([("warm", 1)]));
        let responses = self.queue(restocks, move || *note.lock().unwrap() = SystemTime::now());
        assert!(responses.into_iter().all(|response| block_on(response).is_ok()));
        let last = self.shop.history("warm", History::newest(1)).unwrap().items.remove(0);
        SystemTime::from(last.at) < *ended.lock().unwrap()
    }

    /// Lets `requests` form two rounds, behind a gate that has the item "warm" and the limit "gate".
    /// The first calls `before_commit` once, when the second has
    /// had time to write its entries.
    fn queue(
        &self,
        requests: impl IntoIterator<Item = Request>,
        before_commit: impl FnOnce() + Send + 'static,
    ) -> Vec<Response> {
        let ((arrive, arrived), (open, opened)) = (mpsc::channel(), mpsc::channel::<()>());
        let gate = once(move || {
            arrive.send(()).unwrap();
            let _ = opened.recv();
            // A successor must start within half of this time.
            thread::sleep(Duration::from_millis(100));
        });
        let gate = self.inventory.take([("warm", 1)]).limit("gate", 1000).with(&gate, ());
        let gate = gate.into_future();
        arrived.recv_timeout(LONG).unwrap();
        let pause = once(move || {
            thread::sleep(Duration::from_millis(10));
            before_commit();
        });
        let mut requests = requests.into_iter();
        let first = requests.next().map(|request| request.with(&pause, ()));
        let responses = first.into_iter().chain(requests).map(Request::into_future).collect();
        drop(open);
        block_on(gate).unwrap();
        responses
    }

    /// Orders of one unit of A. Each needs the gate's item too, and so waits for it.
    fn orders(&self, numbers: Range<usize>) -> impl Iterator<Item = Request> {
        numbers.map(|number| self.inventory.take([("A", 1), ("warm", 1)]).key(number.to_string()))
    }
}

/// A writer that calls `work` the first time.
fn once(work: impl FnOnce() + Send + 'static) -> BatchWriter<()> {
    let work = Mutex::new(Some(work));
    BatchWriter::new(move |_: &mut Conn, _: &[(&Receipt, &())]| {
        let work = work.lock().unwrap().take();
        Ok(work.map(|work| work()))
    })
}

fn failing() -> BatchWriter<()> {
    BatchWriter::new(|conn: &mut Conn, _: &[(&Receipt, &())]| {
        diesel::sql_query("SELECT * FROM no_such_table").execute(conn)
    })
}

fn answers(responses: Vec<Response>) -> Vec<Result<Receipt>> {
    responses.into_iter().map(block_on).collect()
}

/// The stock of A after each order that was sold, and was told so for the first time.
fn stocks(answers: &[Result<Receipt>]) -> Vec<i64> {
    let sold = answers.iter().flatten().filter(|receipt| !receipt.replayed);
    sold.map(|receipt| receipt.line("A").unwrap().stock).collect()
}

fn descending(range: Range<i64>) -> Vec<i64> {
    range.rev().collect()
}

#[test]
fn orders_keep_their_turn_in_their_receipts_and_in_the_feed() {
    let sale = Sale::new();
    let answers = answers(sale.queue(sale.orders(0..2 * ROUND), || ()));
    assert_eq!(stocks(&answers), descending(900..1000));

    let (feed, mut keys) = (sale.shop.feed("mailer"), Vec::new());
    loop {
        let batch = feed.next(1000).run().unwrap();
        if batch.events.is_empty() {
            break;
        }
        let of_a = batch.events.iter().filter(|event| event.entry.item.sku() == "A");
        keys.extend(of_a.filter_map(|event| event.entry.key.as_ref()?.parse::<usize>().ok()));
        feed.acknowledge(&batch).run().unwrap();
    }
    assert_eq!(keys, Vec::from_iter(0..2 * ROUND));
}

#[test]
fn the_unit_of_an_order_that_fails_goes_to_the_next_round() {
    let sale = Sale::new();
    sale.inventory.adjust("A", -901).run().unwrap();
    let bad = sale.orders(1..2).map(|order| order.with(&failing(), ()));
    let orders = sale.orders(0..1).chain(bad).chain(sale.orders(2..2 * ROUND));
    let answers = answers(sale.queue(orders, || ()));
    refused!(&answers[1], Error::Database { .. });
    assert_eq!(stocks(&answers), descending(0..99));
}

#[test]
fn nothing_of_a_successor_stays_when_its_predecessor_is_redone() {
    let sale = Sale::new();
    let bad = sale.orders(1..2).map(|order| order.with(&failing(), ()));
    let orders = sale.orders(0..1).chain(bad).chain(sale.orders(2..2 * ROUND));
    assert_eq!(stocks(&answers(sale.queue(orders, || ()))), descending(901..1000));
}

#[test]
fn a_repeat_of_an_uncommitted_key_is_a_replay() {
    let sale = Sale::new();
    let orders = sale.orders(0..2 * ROUND - 1).chain(sale.orders(7..8));
    let answers = answers(sale.queue(orders, || ()));
    assert_eq!(stocks(&answers), descending(901..1000));
    assert_eq!(answers[99].as_ref().unwrap().lines, answers[7].as_ref().unwrap().lines);
}

#[test]
fn a_limit_that_is_new_in_the_predecessor_counts_in_the_successor() {
    for orders_each in [1, 2] {
        let most = 2 * orders_each;
        let sale = Sale::new();
        let orders = sale.orders(0..2 * ROUND).enumerate();
        let orders = orders.map(|(number, it)| it.limit(format!("buyer-{}", number % ROUND), most));
        let answers = answers(sale.queue(orders, || ()));
        assert_eq!(stocks(&answers), descending(1000 - orders_each * ROUND as i64..1000));
        assert_eq!(sale.shop.read().limit_count("buyer-3").run().unwrap(), most);
    }
}

#[test]
fn a_successor_chooses_among_what_its_predecessor_leaves() {
    let sale = Sale::new();
    let seats = Vec::from_iter((0..2 * ROUND).map(|seat| format!("seat-{seat:03}")));
    sale.inventory.create_many(seats.iter().map(|seat| (seat, 1))).run().unwrap();
    let choice = Choice::first(seats.iter().map(|seat| [(seat, 1)]));
    let order = || sale.inventory.take_first(&choice).limit("gate", 1000);
    let answers = answers(sale.queue(seats.iter().map(|_| order()), || ()));
    let taken = answers.into_iter().map(|it| it.unwrap().lines[0].item.sku().to_owned());
    assert_eq!(Vec::from_iter(taken), seats);
}

#[test]
fn a_successor_confirms_a_hold_as_its_predecessor_leaves_it() {
    for is_resized in [false, true] {
        let sale = Sale::new();
        let cart = |units| [("A", units), ("warm", 1)];
        sale.inventory.reserve(cart(5), HOUR).key("cart").run().unwrap();
        let last = match is_resized {
            true => sale.inventory.resize("cart", cart(3)),
            false => sale.inventory.reserve(cart(3), HOUR),
        };
        let first = sale.orders(1..ROUND).chain([last]);
        let second = sale.orders(ROUND + 1..2 * ROUND).chain([sale.inventory.confirm("cart")]);
        assert!(answers(sale.queue(first.chain(second), || ())).iter().all(Result::is_ok));
        let expected = if is_resized { [899, 0, 899] } else { [897, 3, 894] };
        assert_eq!(sale.shop.counters("A"), expected);
    }
}

#[test]
fn a_call_that_only_shares_a_successor_does_not_wait_for_a_slow_predecessor() {
    let sale = Sale::new();
    sale.inventory.create("B", 1).run().unwrap();
    let ((arrive, arrived), (open, opened)) = (mpsc::channel(), mpsc::channel::<()>());
    let orders =
        sale.orders(0..2 * ROUND - 1).chain([sale.inventory.take([("B", 1)]).limit("gate", 1000)]);
    let mut responses = sale.queue(orders, move || {
        arrive.send(()).unwrap();
        let _ = opened.recv();
    });
    arrived.recv_timeout(LONG).unwrap();
    block_on(responses.pop().unwrap()).unwrap();
    drop(open);
    assert_eq!(stocks(&answers(responses)), descending(901..1000));
}

#[test]
fn a_successor_gives_way_to_a_transaction_that_has_waited_for_the_row() {
    let sale = Sale::new();
    let (inventory, mut connection) = (sale.shop.instance(), sale.shop.connection());
    let (start, started) = mpsc::channel();
    let host = thread::spawn(move || {
        started.recv_timeout(LONG).unwrap();
        connection.transaction(|conn| inventory.take([("A", 100)]).run_on(conn))
    });
    let responses = sale.queue(sale.orders(0..2 * ROUND), move || {
        start.send(()).unwrap();
        thread::sleep(Duration::from_millis(5));
    });
    assert_eq!(stocks(&answers(responses)).len(), 2 * ROUND);
    host.join().unwrap().unwrap();
    assert_eq!(sale.shop.stock("A"), 800);
}

#[test]
fn each_order_is_sold_once_whichever_of_the_two_commits_is_cut() {
    for moment in [Moment::BeforeCommit, Moment::AfterCommit] {
        for cuts_successor in [false, true] {
            let sale = Arc::new(Sale::new());
            let (sender, sprung) = mpsc::channel();
            let proxied = Arc::downgrade(&sale);
            let trap = once(move || {
                sender.send(proxied.upgrade().unwrap().proxy.trap(moment, Harm::Cut)).unwrap();
            });
            let last = if cuts_successor { 2 * ROUND - 1 } else { ROUND - 1 };
            let orders = sale.orders(0..2 * ROUND).enumerate();
            let orders = orders.map(|(at, it)| if at == last { it.with(&trap, ()) } else { it });
            let answers = answers(sale.queue(orders, || ()));
            sprung.recv_timeout(LONG).unwrap().recv_timeout(LONG).unwrap();
            assert_eq!(stocks(&answers), descending(900..1000), "{moment:?}, {cuts_successor}");
        }
    }
}
