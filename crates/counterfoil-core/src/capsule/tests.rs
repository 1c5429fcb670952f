use proptest::collection::btree_map;
use proptest::prelude::*;

use super::*;
use crate::content::Blob;

fn contents() -> impl Strategy<Value = Contents> {
    let part = proptest::option::of((0..3_u8).prop_map(|byte| Reference::from(&Blob::new(vec![byte].into()))));
    btree_map("[a-d]", part, 0..4).prop_map(|files| Contents { files, ..Contents::default() })
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_delta_has_only_changes_and_resolves_to_the_same_whole(base in contents(), changes in contents()) {
        let base = Contents::default().changed_by(base);
        let (delta, whole) = (changes.clone().beyond(&base), base.clone().changed_by(changes));
        prop_assert!(delta.files.keys().all(|name| base.files.get(name) != whole.files.get(name)));
        prop_assert_eq!(base.changed_by(delta), whole);
    }

    #[test]
    fn a_child_is_never_left_more_than_its_parent(given in 0..9_u64, used: Option<u8>, asked: Option<u8>) {
        let tokens = |count: Option<u8>| Spend { tokens: count.map(|count| u64::from(count % 9)), ..Spend::default() };
        let account = Account { used: tokens(used), left: tokens(asked) };
        let rest = given.saturating_sub(account.used.tokens.unwrap_or(0));
        let expected = Some(account.left.tokens.unwrap_or(rest)).filter(|left| *left <= rest);
        let narrowed = account.within(Spend { tokens: Some(given), ..Spend::default() });
        prop_assert_eq!(narrowed.ok().map(|account| account.left.tokens.unwrap()), expected);
    }
}

#[test]
fn no_sub_agent_can_take_another_address() {
    let address = |agents: &[&str]| address(&Vec::from_iter(agents.iter().map(|name| name.to_string())));
    assert_eq!([address(&["a"]), address(&["a", "a"]), address(&["a", "b"])], ["a", "a", "a>b"]);
    assert_eq!([address(&["a>b"]), address(&["a%3Eb"])], ["a%3Eb", "a%253Eb"]);
}
