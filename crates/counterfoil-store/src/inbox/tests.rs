//! The inbox against a list that is simple enough to be plainly right.

use counterfoil_core::capsule::{Capsule, Signer};
use counterfoil_core::content::Blob;
use counterfoil_core::keys::SigningKey;
use counterfoil_core::max_tokens::Tokenizer;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;
use crate::{Durability, MissingCheckpoint, Reader, Store};

const BOUND: usize = 4;
const AGENTS: [&str; 2] = ["b", "c"];
/// So far ahead that the store's own clock finds nothing due.
const START: i64 = 10_000_000_000;

#[derive(Clone, Copy, Debug)]
enum Move {
    Send(u8),
    Take(i64),
    TakeAndAck,
    /// These use the lease that was given so many takes ago.
    Extend(usize, i64),
    Ack(usize),
    Nack(usize, bool),
    Requeue(u8),
    Drop(u8),
    Wait(i64),
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Item {
    task: u8,
    attempts: u32,
    lease: Option<(Uuid, i64)>,
    is_dead: bool,
}

#[derive(Default)]
struct Model {
    items: Vec<Item>,
    seen: Vec<u8>,
    leases: Vec<(u8, Uuid)>,
}

fn expiry(task: u8) -> Option<i64> {
    task.is_multiple_of(4).then_some(10 + i64::from(task) * 8)
}

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(START + second).unwrap()
}

fn posting(task: u8, to: &str) -> Posting {
    let capsule = serde_json::json!({
        "schema": "counterfoil.capsule/1", "from": "a", "signed_by": Signer::Gateway, "recipients": AGENTS, "class": "public",
        "task": task.to_string(), "expires": expiry(task).map(at), "chain": Chain::begun_by("a", "a"),
    });
    let capsule: Capsule = serde_json::from_value(capsule).unwrap();
    let (signed, text) = (jws::sign(&capsule, &SigningKey::from_seed([1; 32]).unwrap()), Json::of(&capsule));
    Posting {
        id: Capsule::id_of(&signed).unwrap(),
        sender: "a".into(),
        recipient: to.into(),
        delivery: Delivery { digest: Blob::of(&capsule).id, bytes: 0, tokens: 0, tokenizer: Tokenizer::O200k },
        whole: (capsule, text),
        carried: None,
        blobs: Vec::new(),
        bound: BOUND as u64,
        retries_since: None,
        signed,
    }
}

impl Model {
    fn catch_up(&mut self, now: i64) {
        for item in &mut self.items {
            item.is_dead |= item.lease.take_if(|(_, until)| *until <= now).is_some() && item.attempts == 3;
            item.is_dead |= item.lease.is_none() && expiry(item.task).is_some_and(|time| time <= now);
        }
    }

    /// Returns the order that stands for the move, and whether it should have an effect.
    fn play(&mut self, step: Move, agent: &str, now: i64) -> (Order, bool) {
        let held = |ago: usize| self.leases.iter().rev().nth(ago).copied().unwrap_or_default();
        let (task, lease) = match step {
            Move::Extend(ago, _) | Move::Ack(ago) | Move::Nack(ago, _) => held(ago),
            Move::Send(task) | Move::Requeue(task) | Move::Drop(task) => (task, Uuid::nil()),
            _ => (0, new_id(at(now))),
        };
        let place = self.items.iter().position(|item| match step {
            Move::Take(_) | Move::TakeAndAck => !item.is_dead && item.lease.is_none(),
            Move::Drop(_) => item.task == task && item.is_dead,
            Move::Requeue(_) => item.task == task && item.is_dead && expiry(task).is_none_or(|time| time > now),
            Move::Send(_) | Move::Wait(_) => false,
            _ => item.lease.is_some_and(|(live, _)| live == lease),
        });
        let is_new = matches!(step, Move::Send(_)) && !self.seen.contains(&task) && self.items.len() < BOUND;
        match (step, place) {
            (Move::Take(time), Some(place)) => {
                let item = &mut self.items[place];
                (item.attempts, item.lease) = (item.attempts + 1, Some((lease, now + time)));
                self.leases.push((item.task, lease));
            }
            (Move::Extend(_, time), Some(place)) => self.items[place].lease = Some((lease, now + time)),
            (Move::Nack(_, quarantines), Some(place)) => {
                let item = &mut self.items[place];
                (item.lease, item.is_dead) = (None, quarantines || item.attempts == 3);
            }
            (_, Some(place)) => drop(self.items.remove(place)),
            (_, None) => {}
        }
        if is_new || matches!((step, place), (Move::Requeue(_), Some(_))) {
            self.items.push(Item { task, ..Item::default() });
            self.seen.push(task);
        }
        let (change, until) = (
            |change| Order::Change(posting(task, agent).id, change),
            |time| Lease { id: lease, until: at(now + time) },
        );
        let order = match step {
            Move::Send(_) => Order::Post(posting(task, agent).into(), None),
            Move::Take(time) => Order::Take { lease: Some(until(time)), reply_to: None },
            Move::TakeAndAck => Order::Take { lease: None, reply_to: None },
            Move::Extend(_, time) => change(Change::Extend(until(time))),
            Move::Ack(_) => change(Change::Ack { lease }),
            Move::Nack(_, quarantines) => change(Change::Nack { lease, reason: None, quarantines }),
            Move::Requeue(_) => change(Change::Requeue),
            Move::Drop(_) => change(Change::Drop),
            Move::Wait(_) => Order::Sweep,
        };
        (order, is_new || place.is_some())
    }
}

fn items(store: &Store, agent: &str) -> Vec<Item> {
    let item = |filed: Filed| Item {
        task: Capsule::read_unverified(&filed.signed).unwrap().task.parse().unwrap(),
        attempts: filed.letter.attempts,
        lease: if let State::Leased(lease) = filed.letter.state {
            Some((lease.id, lease.until.as_second() - START))
        } else {
            None
        },
        is_dead: matches!(filed.letter.state, State::Dead { .. }),
    };
    store.letters(Some(agent)).unwrap().into_iter().map(item).collect()
}

fn moves() -> impl Strategy<Value = Move> {
    prop_oneof![
        4 => (0..16_u8).prop_map(Move::Send),
        6 => (1..6_i64).prop_map(Move::Take),
        1 => Just(Move::TakeAndAck),
        1 => (0..3_usize, 1..6_i64).prop_map(|(ago, time)| Move::Extend(ago, time)),
        2 => (0..3_usize).prop_map(Move::Ack),
        2 => (0..3_usize, proptest::bool::weighted(0.2)).prop_map(|(ago, quarantines)| Move::Nack(ago, quarantines)),
        3 => (0..16_u8).prop_map(Move::Requeue),
        3 => (0..16_u8).prop_map(Move::Drop),
        3 => (1..5_i64).prop_map(Move::Wait),
    ]
}

proptest! {
    #![proptest_config(Config { cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn the_inbox_does_as_the_model_does(steps in proptest::collection::vec((0..2_usize, moves()), 150..300)) {
        let (folder, runtime) = (tempfile::tempdir().unwrap(), tokio::runtime::Builder::new_current_thread().build().unwrap());
        let store = Store::open(folder.path(), MissingCheckpoint::Refuse).unwrap();
        let (mut models, mut now) = (<[Model; 2]>::default(), 0);
        let carry_out = |agent, order, now| runtime.block_on(store.order(agent, order, at(now), Durability::Written, true)).unwrap();
        for (who, step) in steps {
            now += if let Move::Wait(time) = step { time } else { 0 };
            models.iter_mut().for_each(|model| model.catch_up(now));
            let (order, has_effect) = models[who].play(step, AGENTS[who], now);
            let done = carry_out(AGENTS[who], order, now);
            prop_assert_eq!(matches!(done, Done::Queued | Done::Taken { .. } | Done::Changed(_)), has_effect, "{:?}", step);
            carry_out("", Order::Sweep, now);
            for (model, agent) in models.iter_mut().zip(AGENTS) {
                model.catch_up(now);
                prop_assert_eq!(&items(&store, agent), &model.items, "{:?}", step);
            }
        }
        store.close();
        let reader = Reader::open(folder.path()).unwrap();
        reader.verify(&reader.keys().unwrap(), None).unwrap();
    }
}
