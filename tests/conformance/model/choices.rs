//! Locations, alternatives, kits and limits, against a model that takes one unit at a time.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use diesel::Connection;
use fastrand::Rng;
use futures_lite::future::block_on;
use stockroom::{Choice, Error, InventoryRepository, ItemKey, Listing, Receipt, Request, Split};

use super::shelf::refusal;
use super::step::hours;
use crate::conformance::shop::{HOUR, Shop};

const PLACES: [&str; 3] = ["x", "y", "z"];
const SKUS: [&str; 2] = ["A", "B"];
const KIT: &str = "K";
const BUYERS: [&str; 2] = ["ann", "bob"];
const MOST: i64 = 7;

type Name = &'static str;
type Lines = Vec<(Name, i64)>;
/// Units by SKU and place.
type Rows = BTreeMap<(Name, Name), i64>;

#[derive(Clone, Debug, PartialEq)]
enum Ask {
    /// The first of these orders that the places can fill.
    From(Vec<Lines>, Vec<Name>, Split),
    /// So many of a SKU or kit, from the places in turn.
    Any(Name, i64),
}

#[derive(Clone, Debug, PartialEq)]
enum Verb {
    Order {
        ask: Ask,
        buyer: Option<Name>,
        hold: bool,
    },
    Pay(String),
    Release(String),
    Resize(String, Lines),
    /// All of a line.
    Return(String, (Name, i64)),
    Define(Lines),
    Restock(Name, Name),
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Held,
    Lapsed,
    Sold,
    Released,
}

#[derive(Clone)]
struct Order {
    ask: Ask,
    buyer: Option<Name>,
    state: State,
    asked: Lines,
    rows: Rows,
    /// Set when it first has the kit.
    recipe: Option<Lines>,
}

#[derive(Clone, Default)]
struct Model {
    stock: Rows,
    recipe: Lines,
    orders: HashMap<String, Order>,
    used: HashMap<String, Rows>,
}

fn parts(lines: &[(Name, i64)], recipe: &Lines) -> Vec<Name> {
    let mut units = Vec::new();
    for (name, count) in lines {
        let one = if *name == KIT { recipe.clone() } else { vec![(*name, 1)] };
        units.extend(one.iter().flat_map(|(sku, each)| vec![*sku; (each * count) as usize]));
    }
    units
}

/// Takes each of `units` from the first of `places` that has it, or takes nothing.
fn take(free: &mut Rows, units: &[Name], places: &[Name]) -> bool {
    let mut rest = free.clone();
    for sku in units {
        let Some(place) = places.iter().find(|place| rest[&(*sku, **place)] > 0) else {
            return false;
        };
        *rest.get_mut(&(sku, place)).unwrap() -= 1;
    }
    *free = rest;
    true
}

fn take_whole(free: &mut Rows, units: &[Name], places: &[Name]) -> bool {
    places.iter().any(|place| take(free, units, &[place]))
}

impl Model {
    fn free(&self) -> Rows {
        let mut free = self.stock.clone();
        let held =
            self.orders.values().filter(|it| it.state == State::Held).flat_map(|it| &it.rows);
        held.for_each(|(row, units)| *free.get_mut(row).unwrap() -= units);
        free
    }

    fn count(&self, buyer: Name) -> i64 {
        let counts =
            |it: &&Order| it.buyer == Some(buyer) && matches!(it.state, State::Held | State::Sold);
        self.orders.values().filter(counts).flat_map(|it| &it.asked).map(|line| line.1).sum()
    }

    fn allows(&self, buyer: Option<Name>, lines: &Lines) -> bool {
        buyer.is_none_or(|it| self.count(it) + lines.iter().map(|line| line.1).sum::<i64>() <= MOST)
    }

    fn choose(
        &self,
        ask: &Ask,
        buyer: Option<Name>,
        recipe: &Lines,
    ) -> Result<(Lines, Rows), Name> {
        let (before, mut refusal) = (self.free(), "short");
        let alternatives = match ask {
            Ask::From(orders, ..) => orders.clone(),
            Ask::Any(name, count) => vec![vec![(*name, *count)]],
        };
        for lines in alternatives {
            if !self.allows(buyer, &lines) {
                refusal = "limit";
                continue;
            }
            let (mut free, all) = (before.clone(), parts(&lines, recipe));
            let mut kits_first = lines.clone();
            kits_first.sort_by_key(|line| line.0 != KIT || recipe.len() == 1);
            let fits = match ask {
                Ask::Any(name, count) => (0..*count)
                    .all(|_| take_whole(&mut free, &parts(&[(name, 1)], recipe), &PLACES)),
                Ask::From(_, places, split) => {
                    take_whole(&mut free, &all, places)
                        || match split {
                            Split::Freely => take(&mut free, &all, places),
                            Split::BetweenLines => kits_first
                                .iter()
                                .all(|it| take_whole(&mut free, &parts(&[*it], recipe), places)),
                            Split::Never => false,
                        }
                }
            };
            if fits {
                let taken = before.iter().map(|(row, units)| (*row, units - free[row]));
                return Ok((lines, taken.filter(|(_, units)| *units > 0).collect()));
            }
        }
        Err(refusal)
    }

    fn shift(&mut self, rows: &Rows, sign: i64) -> Rows {
        rows.iter().for_each(|(row, units)| *self.stock.get_mut(row).unwrap() += sign * units);
        rows.iter().map(|(row, units)| (*row, sign * units)).filter(|it| it.1 != 0).collect()
    }

    /// Gives the changes of the stock.
    fn run(&mut self, key: &str, verb: &Verb) -> Result<Rows, Name> {
        if let Some(first) = self.used.get(key) {
            return match self.orders.get(key).map(|it| it.state) {
                Some(State::Lapsed) => Err("lapsed"),
                Some(State::Released) => Err("released"),
                _ => Ok(first.clone()),
            };
        }
        let changes = self.apply(key, verb)?;
        self.used.insert(key.to_owned(), changes.clone());
        Ok(changes)
    }

    fn apply(&mut self, key: &str, verb: &Verb) -> Result<Rows, Name> {
        let has_kit = |lines: &Lines| lines.iter().any(|line| line.0 == KIT);
        match verb {
            Verb::Define(recipe) => self.recipe = recipe.clone(),
            Verb::Restock(sku, place) => return Ok(self.shift(&[((*sku, *place), 3)].into(), 1)),
            Verb::Order { ask, buyer, hold } => {
                let (asked, rows) = self.choose(ask, *buyer, &self.recipe)?;
                let (state, sign) = if *hold { (State::Held, 0) } else { (State::Sold, -1) };
                let (changes, recipe) =
                    (self.shift(&rows, sign), has_kit(&asked).then(|| self.recipe.clone()));
                self.orders.insert(
                    key.to_owned(),
                    Order { ask: ask.clone(), buyer: *buyer, state, asked, rows, recipe },
                );
                return Ok(changes);
            }
            Verb::Release(hold) => self.orders.get_mut(hold).unwrap().state = State::Released,
            Verb::Pay(hold) => {
                let (order, free) = (self.orders[hold].clone(), self.free());
                let refusal = match order.state {
                    State::Held => None,
                    _ if !self.allows(order.buyer, &order.asked) => Some("limit"),
                    _ => {
                        order.rows.iter().any(|(row, units)| free[row] < *units).then_some("short")
                    }
                };
                self.orders.get_mut(hold).unwrap().state =
                    refusal.map_or(State::Sold, |_| State::Released);
                return refusal.map_or_else(|| Ok(self.shift(&order.rows, -1)), Err);
            }
            Verb::Resize(hold, lines) => {
                let mut without = self.clone();
                let mut order = without.orders.remove(hold).unwrap();
                let Ask::From(_, places, split) = order.ask.clone() else { unreachable!() };
                let recipe = order.recipe.clone().unwrap_or(self.recipe.clone());
                (order.asked, order.rows) = without.choose(
                    &Ask::From(vec![lines.clone()], places, split),
                    order.buyer,
                    &recipe,
                )?;
                order.recipe = order.recipe.or(has_kit(lines).then_some(recipe));
                self.orders.insert(hold.clone(), order);
            }
            Verb::Return(sale, line) => {
                let order = self.orders.get_mut(sale).unwrap();
                let Ask::From(_, places, _) = &order.ask else { unreachable!() };
                let mut left: Rows = self
                    .stock
                    .keys()
                    .map(|row| (*row, *order.rows.get(row).unwrap_or(&0)))
                    .collect();
                assert!(take(
                    &mut left,
                    &parts(&[*line], &order.recipe.clone().unwrap_or_default()),
                    places
                ));
                let back: Rows =
                    order.rows.iter().map(|(row, units)| (*row, units - left[row])).collect();
                order.asked.retain(|it| it != line);
                order.rows = left;
                return Ok(self.shift(&back, 1));
            }
        }
        Ok(Rows::new())
    }

    fn draw(&self, rng: &mut Rng) -> Verb {
        let lines = |rng: &mut Rng, names: &[Name]| {
            let first = rng.usize(..names.len());
            let chosen = (0..names.len()).filter(|it| *it == first || rng.u8(..3) == 0);
            Vec::from_iter(Vec::from_iter(chosen).into_iter().map(|it| (names[it], rng.i64(1..4))))
        };
        let (names, mut keys) = (["A", "B", KIT], Vec::from_iter(self.orders.keys().cloned()));
        keys.retain(|key| {
            self.orders[key].state != State::Released && !self.orders[key].asked.is_empty()
        });
        keys.sort();
        let known = rng.choice(keys).map(|key| (self.orders[&key].clone(), key));
        let is_sourced =
            known.as_ref().is_some_and(|(order, _)| matches!(order.ask, Ask::From(..)));
        match (rng.u8(..20), known.map(|(order, key)| (order.state, order.asked, key))) {
            (0, _) => Verb::Define(lines(rng, &SKUS)),
            (1..5, _) => Verb::Restock(SKUS[rng.usize(..2)], PLACES[rng.usize(..3)]),
            (5..9, Some((State::Held | State::Lapsed, _, key))) => Verb::Pay(key),
            (9, Some((State::Held | State::Lapsed, _, key))) => Verb::Release(key),
            (10..14, Some((State::Held, _, key))) if is_sourced => {
                Verb::Resize(key, lines(rng, &names))
            }
            (5..14, Some((State::Sold, asked, key))) if is_sourced => {
                Verb::Return(key, rng.choice(asked).unwrap())
            }
            _ => {
                let mut places = PLACES.to_vec();
                rng.shuffle(&mut places);
                places.truncate(rng.usize(1..=3));
                let split = [Split::Freely, Split::BetweenLines, Split::Never][rng.usize(..3)];
                let ask = match rng.usize(..5) {
                    0 => Ask::Any(names[rng.usize(..3)], rng.i64(1..4)),
                    count => Ask::From(
                        (0..count.div_ceil(2)).map(|_| lines(rng, &names)).collect(),
                        places,
                        split,
                    ),
                };
                Verb::Order {
                    ask,
                    buyer: BUYERS.get(rng.usize(..3)).copied(),
                    hold: rng.u8(..3) > 0,
                }
            }
        }
    }
}

fn request(shop: &InventoryRepository, key: &str, verb: &Verb) -> Request {
    let request = match verb.clone() {
        Verb::Define(recipe) => shop.define_kit(KIT, recipe),
        Verb::Restock(sku, place) => shop.restock([(ItemKey::at(sku, place), 3)]),
        Verb::Pay(hold) => shop.confirm_or_take(hold),
        Verb::Release(hold) => shop.release(hold),
        Verb::Resize(hold, lines) => shop.resize(hold, lines),
        Verb::Return(sale, line) => shop.take_back(sale, [line]),
        Verb::Order { ask, buyer, hold } => {
            let choose = |it: Choice| {
                if hold { shop.reserve_first(it, hours(1)) } else { shop.take_first(it) }
            };
            let order = match ask {
                Ask::Any(name, count) => {
                    choose(Choice::any(count, PLACES.map(|it| ItemKey::at(name, it))))
                }
                Ask::From(orders, places, split) => match &orders[..] {
                    [lines] if hold => shop.reserve(lines.clone(), hours(1)),
                    [lines] => shop.take(lines.clone()),
                    _ => choose(orders.into()),
                }
                .sourced_from(places)
                .split(split),
            };
            buyer.into_iter().fold(order, |order, buyer| order.limit(buyer, MOST))
        }
    };
    request.key(key)
}

fn changes(receipt: Receipt) -> Rows {
    let known = |names: &[Name], name: &str| *names.iter().find(|it| **it == name).unwrap();
    let lines = receipt.lines.into_iter().filter(|line| line.change != 0);
    lines
        .map(|it| {
            ((known(&SKUS, it.item.sku()), known(&PLACES, it.item.location().unwrap())), it.change)
        })
        .collect()
}

fn play(database: &Shop, seed: u64, met: &mut BTreeSet<String>) {
    let shops = [database.tenant(seed.to_string()), database.instance().tenant(seed.to_string())];
    let (mut rng, mut connection) = (Rng::with_seed(seed), database.connection());
    let stock = SKUS.iter().flat_map(|sku| PLACES.map(|place| ((*sku, place), 4))).collect();
    let mut model = Model { stock, recipe: vec![("A", 1), ("B", 1)], ..Model::default() };
    let rows: Vec<_> = model.stock.keys().map(|(sku, place)| ItemKey::at(sku, place)).collect();
    shops[0].create_many(rows.iter().map(|row| (row, 4))).run().unwrap();
    shops[0].define_kit(KIT, model.recipe.clone()).run().unwrap();

    let mut done: Vec<(String, Verb)> = Vec::new();
    for round in 0..60 {
        if rng.u8(..6) == 0 {
            database.pass(HOUR);
            model
                .orders
                .values_mut()
                .filter(|it| it.state == State::Held)
                .for_each(|it| it.state = State::Lapsed);
        }
        let (shop, way) = (&shops[rng.usize(..2)], rng.u8(..3));
        // Awaited requests whose rows are chosen have no fixed order.
        let count = if way == 0 { 1 } else { rng.usize(1..5) };
        let mut steps = Vec::new();
        for index in 0..count {
            let repeat = rng.choice(&done).filter(|_| rng.u8(..6) == 0).cloned();
            let (key, verb) =
                repeat.unwrap_or_else(|| (format!("{round}-{index}"), model.draw(&mut rng)));
            let expected = model.run(&key, &verb);
            let name = format!("{verb:?}");
            met.insert(format!(
                "{} {}",
                name.split(['(', ' ']).next().unwrap(),
                expected.as_ref().err().unwrap_or(&"done")
            ));
            done.extend(expected.is_ok().then(|| (key.clone(), verb.clone())));
            steps.push((key, verb, expected));
        }
        let requests = steps.iter().map(|(key, verb, _)| request(shop, key, verb));
        let answers: Vec<_> = match way {
            0 => requests.map(|it| block_on(it.into_future())).collect(),
            1 => requests.map(Request::run).collect(),
            _ => connection
                .transaction(|conn| Ok::<_, Error>(requests.map(|it| it.run_on(conn)).collect()))
                .unwrap(),
        };
        for ((key, verb, expected), answer) in steps.into_iter().zip(answers) {
            assert_eq!(
                answer.map(changes).map_err(refusal),
                expected,
                "{key}: {verb:?} with seed {seed}"
            );
        }
        let available = shop.items(&rows).unwrap().into_iter().map(|it| it.unwrap().available);
        assert!(available.eq(model.free().into_values()), "round {round} with seed {seed}");
        assert_eq!(
            BUYERS.map(|it| shop.read().limit_count(it).run().unwrap()),
            BUYERS.map(|it| model.count(it)),
            "seed {seed}"
        );
    }
    assert_eq!(shops[0].audit(&Listing::first(99)).unwrap().items, [], "seed {seed}");
}

#[test]
fn random_choices_agree_with_the_model() {
    let seeds = std::env::var("STOCKROOM_SEEDS").map_or(8, |count| count.parse().unwrap());
    let (shop, mut met) = (Shop::new(), BTreeSet::new());
    (0..seeds).for_each(|seed| play(&shop, seed, &mut met));
    for (verb, outcomes) in [
        ("Order", "done short limit lapsed"),
        ("Pay", "done short limit"),
        ("Resize", "done short limit"),
        ("Return", "done"),
        ("Release", "done"),
        ("Define", "done"),
    ] {
        outcomes
            .split(' ')
            .for_each(|it| assert!(met.contains(&format!("{verb} {it}")), "no {verb} {it}"));
    }
}
