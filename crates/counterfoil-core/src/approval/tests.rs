use super::*;
use crate::keys::test_key;

const SIGNED: &str = "a proposal, as it was signed";

fn key(seed: u8) -> PublicKey {
    test_key(seed).public().key()
}

fn proposal(agent: &str, holders: &[PublicKey]) -> Proposal {
    let known: Approvers = [("ana", [1, 11]), ("bo", [2, 12]), ("cy", [3, 13]), ("di", [4, 14])]
        .map(|(name, seeds)| (name.into(), seeds.map(|seed| key(seed).into()).into()))
        .into();
    let quorums = [Quorum { needed: 2, approvers: ["ana", "bo", "cy"].map(String::from).into() }].into();
    let (agents, nothing) = (vec![agent.into()], Digest([0; 32]));
    let (eligible, barred) = eligible(&known, &quorums, &agents, holders);
    let question = Question {
        eligible,
        barred,
        token: None,
        method: "tools/call".into(),
        name: "pay".into(),
        pin: nothing,
        call: nothing,
        intent: None,
        price: None,
        rules: nothing,
        reason: "rule 1".into(),
        askers: None,
        agents,
        quorums,
    };
    Proposal { id: Uuid::nil(), time: Timestamp::UNIX_EPOCH, deadline: Timestamp::constant(60, 0), question }
}

fn vote(proposal: &Proposal, answer: Answer, seed: u8) -> Result<Vote, ApprovalError> {
    proposal.vote(SIGNED, &answer.sign(SIGNED, &test_key(seed)), Timestamp::UNIX_EPOCH)
}

#[test]
fn a_quorum_counts_distinct_people_and_one_rejection_ends_it() {
    let proposal = proposal("bot", &[]);
    let [ana, ana_again, bo] = [1, 11, 2].map(|seed| vote(&proposal, Answer::Approve, seed).unwrap());
    assert!(!proposal.question.is_approved_by(&[ana.clone(), ana_again]));
    assert!(proposal.question.is_approved_by(&[ana.clone(), bo.clone()]));
    assert!(!proposal.question.is_approved_by(&[ana, bo, vote(&proposal, Answer::Reject, 3).unwrap()]));
}

#[test]
fn only_the_eligible_vote_and_never_the_requester() {
    let proposal = proposal("Ana", &[key(12)]);
    assert_eq!(
        [1, 2, 3, 4, 5].map(|seed| vote(&proposal, Answer::Approve, seed).is_ok()),
        [false, false, true, false, false]
    );
}

#[test]
fn naming_a_sub_agent_after_someone_does_not_take_their_veto() {
    assert!(vote(&proposal("ana", &[]), Answer::Reject, 1).is_ok());
}

#[test]
fn a_signature_is_for_one_proposal_until_its_deadline() {
    let (proposal, signature) = (proposal("bot", &[]), Answer::Approve.sign(SIGNED, &test_key(1)));
    assert_eq!(proposal.vote("another", &signature, Timestamp::UNIX_EPOCH), Err(ApprovalError::NotEligible));
    assert_eq!(proposal.vote(SIGNED, &signature, proposal.deadline), Err(ApprovalError::Late(proposal.deadline)));
}

#[test]
fn a_key_is_the_same_in_either_spelling() {
    let ours = ApproverKey::from(key(1));
    assert_eq!([key(1).to_string().parse(), format!("{ours} me@laptop\r\n").parse()], [Ok(ours.clone()), Ok(ours)]);
}
