use std::fs;
use std::path::Path;
use std::sync::Arc;

use counterfoil_core::digest::Digest;
use counterfoil_core::event::{Action, Erased};
use counterfoil_core::json::Json;
use counterfoil_core::keys::VerifierKey;
use counterfoil_core::log::{Checkpoint, Flaw};
use counterfoil_core::receipt::{Entry, Grounds, Intent, Outcome, Payload, Receipt, Salt};
use counterfoil_core::rules::Decision;
use counterfoil_core::terms::{Charge, Ending, Terms, Ticket};
use jiff::Timestamp;
use tempfile::{TempDir, tempdir};
use uuid::Uuid;

use super::*;

fn key(folder: &Path) -> VerifierKey {
    Reader::open(folder).unwrap().keys().unwrap().pop().unwrap()
}

fn open(folder: &Path) -> Result<Store> {
    Store::open(folder, MissingCheckpoint::Refuse)
}

fn actor() -> Actor<'static> {
    Actor { event: Uuid::from_bytes(rand::random()), time: Timestamp::now(), agent: "me" }
}

fn call(number: u8) -> (Intent, Payload) {
    let payload = Payload {
        salt: Salt([number; 32]),
        arguments: Json::from(format!("secret-{number}").as_str()),
        evidence: None,
    };
    let intent = Intent {
        id: Uuid::from_u128(number.into()),
        time: Timestamp::constant(number.into(), 0),
        agent: "me".into(),
        token: None,
        method: None,
        tool: Some("echo".into()),
        server: None,
        sandbox: None,
        arguments: payload.salt.digest_arguments(&payload.arguments),
        kept: None,
        rules: Digest([0; 32]),
        decision: Decision::Allow,
        reason: "rule 1".into(),
        grounds: Grounds::default(),
    };
    (intent, payload)
}

async fn begin(store: &Store, number: u8) -> Result<()> {
    begin_on(store, number, &Arc::default()).await
}

async fn begin_on(store: &Store, number: u8, terms: &Arc<Terms>) -> Result<()> {
    let (intent, payload) = call(number);
    store
        .begin_call(
            &intent,
            payload,
            Belongings { terms: Some(terms.clone()), ..Belongings::default() },
            Durability::Flushed,
        )
        .wait(number.is_multiple_of(2))
        .await
}

async fn finish(store: &Store, number: u8) -> Result<()> {
    finish_with(store, number, None).await
}

async fn finish_with(store: &Store, number: u8, refund: Option<Arc<Terms>>) -> Result<()> {
    let (intent, payload) = call(number);
    let receipt = Receipt::unanswered(intent, Outcome::Ok);
    store
        .finish_call(&receipt, payload, Belongings { terms: refund, ..Belongings::default() })
        .wait(number.is_multiple_of(2))
        .await
}

async fn log_of(size: u8) -> TempDir {
    let folder = tempdir().unwrap();
    let store = open(folder.path()).unwrap();
    for number in 0..size {
        begin(&store, number).await.unwrap();
        finish(&store, number).await.unwrap();
    }
    folder
}

fn verify(folder: &Path) -> Result<Checkpoint> {
    let reader = Reader::open(folder)?;
    reader.verify(&reader.keys()?, None)
}

fn outcomes(folder: &Path) -> Vec<(u128, Outcome)> {
    let reader = Reader::open(folder).unwrap();
    let outcome = |row: Result<Row>| match row.unwrap().entry().unwrap() {
        Entry::Receipt(receipt) => (receipt.intent.id.as_u128(), receipt.outcome),
        Entry::Event(_) => panic!("an event"),
    };
    reader.scan(0..reader.size().unwrap()).map(outcome).collect()
}

fn tamper(folder: &Path, sql: &str) {
    rusqlite::Connection::open(folder.join(DATABASE_FILE)).unwrap().execute_batch(sql).unwrap();
}

#[tokio::test]
async fn writers_share_one_log_and_every_entry_can_be_proved() {
    let folder = tempdir().unwrap();
    let stores = Arc::new([open(folder.path()).unwrap(), open(folder.path()).unwrap()]);
    let mut calls = tokio::task::JoinSet::new();
    for number in 0..100 {
        let stores = stores.clone();
        calls.spawn(async move {
            let store = &stores[usize::from(number / 3 % 2)];
            begin(store, number).await.and(finish(store, number).await).unwrap();
        });
    }
    calls.join_all().await;
    drop(stores);
    assert_eq!(verify(folder.path()).unwrap().size, 100);
    let reader = Reader::open(folder.path()).unwrap();
    for id in (0..100).map(Uuid::from_u128) {
        let proof = reader.prove(&reader.find(id).unwrap().unwrap(), &key(folder.path())).unwrap().to_string();
        let saved: counterfoil_core::log::Proof = proof.replace('\n', "\r\n").parse().unwrap();
        assert_eq!(saved.verify(&key(folder.path())).unwrap().id(), id);
    }
}

#[tokio::test]
async fn recovery_closes_the_calls_of_the_dead_and_leaves_those_of_the_living() {
    let folder = tempdir().unwrap();
    let (living, dying) = (open(folder.path()).unwrap(), open(folder.path()).unwrap());
    begin(&living, 1).await.and(begin(&dying, 2).await).unwrap();
    drop(dying);
    drop(open(folder.path()).unwrap());
    assert_eq!(outcomes(folder.path()), [(2, Outcome::Unknown)]);
    finish(&living, 1).await.unwrap();
    drop(living);
    drop(open(folder.path()).unwrap());
    assert_eq!(outcomes(folder.path()), [(2, Outcome::Unknown), (1, Outcome::Ok)]);
    verify(folder.path()).unwrap();
}

#[tokio::test]
async fn a_receipt_that_could_not_be_stored_is_stored_when_it_can_be() {
    let folder = log_of(3).await;
    let store = open(folder.path()).unwrap();
    tamper(folder.path(), "CREATE TRIGGER full AFTER INSERT ON receipts BEGIN SELECT raise(ABORT, 'disk full'); END");
    assert!(finish(&store, 3).await.unwrap_err().to_string().contains("disk full"));
    tamper(folder.path(), "DROP TRIGGER full");
    finish(&store, 4).await.unwrap();
    drop(store);
    assert_eq!(verify(folder.path()).unwrap().size, 5);
}

#[tokio::test]
async fn tampering_is_named() {
    let swap = "UPDATE receipts SET idx = -idx WHERE idx IN (1, 2); UPDATE receipts SET idx = 3 + idx WHERE idx < 0";
    let edit = "UPDATE receipts SET entry = replace(entry, '.eyJ', '.eyK') WHERE idx = 2";
    for (sql, flaw) in [
        (edit, Flaw::BadEntry { index: 2, cause: counterfoil_core::jws::JwsError::BadSignature }),
        ("DELETE FROM receipts WHERE idx = 2", Flaw::Missing(2)),
        (swap, Flaw::Misplaced(1)),
        ("UPDATE receipts SET arguments = 'other' WHERE idx = 3", Flaw::ChangedPayload(3)),
        ("UPDATE receipts SET arguments = NULL WHERE idx = 3", Flaw::MissingPayload(3)),
        ("DELETE FROM receipts WHERE idx > 2", Flaw::Cut { found: 3, signed: 5 }),
    ] {
        let folder = log_of(5).await;
        tamper(folder.path(), sql);
        assert!(matches!(verify(folder.path()), Err(Error::Flawed(found)) if *found == flaw), "{sql}");
    }
}

#[tokio::test]
async fn a_store_that_may_have_been_rolled_back_does_not_open() {
    let folder = log_of(5).await;
    tamper(folder.path(), "DELETE FROM receipts WHERE idx = 4");
    assert!(matches!(open(folder.path()), Err(Error::Contradicted(_))));
    fs::remove_file(folder.path().join(CHECKPOINT_FILE)).unwrap();
    assert!(matches!(open(folder.path()), Err(Error::NoCheckpoint)));
    drop(Store::open(folder.path(), MissingCheckpoint::Accept).unwrap());
    assert_eq!(verify(folder.path()).unwrap().size, 4);
    tamper(folder.path(), "PRAGMA user_version = 99");
    assert!(matches!(open(folder.path()), Err(Error::Newer(99))));
}

#[tokio::test]
async fn erased_arguments_are_in_no_file_and_the_log_still_verifies() {
    let folder = log_of(4).await;
    let store = open(folder.path()).unwrap();
    assert_eq!(store.erase(&actor(), Erased::Before(Timestamp::constant(3, 0))).unwrap(), 3);
    let files = fs::read_dir(folder.path()).unwrap().filter_map(|entry| fs::read(entry.unwrap().path()).ok());
    let text = String::from_utf8_lossy(&files.flatten().collect::<Vec<_>>()).into_owned();
    assert_eq!([0, 1, 2, 3].map(|number| text.contains(&format!("secret-{number}"))), [false, false, false, true]);
    assert_eq!(verify(folder.path()).unwrap().size, 5);
}

#[tokio::test]
async fn terms_are_spent_whole_or_not_at_all_and_refunded_only_if_they_were() {
    let folder = tempdir().unwrap();
    let (store, until) = (open(folder.path()).unwrap(), Timestamp::MAX);
    let charge = |account, limit| Charge {
        account: Digest([account; 32]),
        name: "it".into(),
        amount: 1,
        limit,
        until,
        is_renewed: false,
        is_money: false,
    };
    let terms = |ticket| {
        let tickets = vec![Ticket { id: Uuid::from_u128(ticket), kind: "nonce", expires: until }];
        Arc::new(Terms {
            claim: None,
            tickets,
            charges: vec![charge(1, 9), charge(2, 1)],
            rests_on: vec![(Uuid::nil(), Ending::Revoked)],
            places: Vec::new(),
            now: Timestamp::now(),
        })
    };
    let unmet = async |number, ticket| match begin_on(&store, number, &terms(ticket)).await {
        Err(Error::Unmet(unmet)) => unmet.to_string(),
        other => format!("{other:?}"),
    };
    let spent = || store.balance(&charge(1, 9), Timestamp::now()).unwrap().spent;
    assert_eq!(unmet(1, 1).await, "Ok(())");
    assert_eq!([unmet(2, 1).await, unmet(3, 3).await], ["the nonce has been used already", "it has 0 left"]);
    finish_with(&store, 3, Some(terms(3))).await.unwrap();
    assert_eq!(spent(), 1);
    finish_with(&store, 1, Some(terms(1))).await.unwrap();
    assert_eq!((spent(), &*unmet(4, 1).await), (0, "Ok(())"));

    open(folder.path()).unwrap().enact(&actor(), Action::Revoke { token: Uuid::nil() }).unwrap();
    assert!(unmet(5, 5).await.contains("revoked") && store.standing().unwrap().has_ended(Uuid::nil()));
}

#[tokio::test]
async fn a_running_neighbour_follows_a_rotation() {
    let folder = log_of(2).await;
    let (neighbour, first) = (open(folder.path()).unwrap(), key(folder.path()));
    for number in [2, 3] {
        begin(&neighbour, number).await.unwrap();
        open(folder.path()).unwrap().rotate_key(&actor(), false).unwrap();
        finish(&neighbour, number).await.unwrap();
    }
    assert!(neighbour.standing().unwrap().has_ended(first.key().issuer_id()));
    drop(neighbour);
    assert_eq!(verify(folder.path()).unwrap().size, 6);
    assert!(key(folder.path()) != first && key(folder.path()).name() == first.name());
    tamper(folder.path(), "DELETE FROM keys WHERE place = 1");
    assert!(matches!(verify(folder.path()), Err(Error::Flawed(flaw)) if *flaw == Flaw::OtherKeys));
}

#[tokio::test]
async fn a_rotation_that_was_cut_short_is_finished() {
    for restored in [&[KEY_FILE][..], &[KEY_FILE, CHECKPOINT_FILE]] {
        let folder = log_of(2).await;
        let path = |name: &str| folder.path().join(name);
        let before: Vec<_> = restored.iter().map(|name| (path(name), fs::read(path(name)).unwrap())).collect();
        open(folder.path()).unwrap().rotate_key(&actor(), true).unwrap();
        let new = fs::read(path(KEY_FILE)).unwrap();
        fs::rename(path(KEY_FILE), key_file::next_path(folder.path())).unwrap();
        before.iter().for_each(|(path, content)| fs::write(path, content).unwrap());

        drop(open(folder.path()).unwrap());
        assert_eq!((verify(folder.path()).unwrap().size, fs::read(path(KEY_FILE)).unwrap()), (3, new));
    }
}
