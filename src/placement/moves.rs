//! One group's way from its members to its placement. A replica is added and caught up before
//! another is removed, so a move never lowers the number of copies.

use concord_raft::{Member, Membership, MembershipChange};

use crate::catalog::Catalog;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Move {
    Change(MembershipChange),
    /// The leader is to leave, so another must lead.
    HandOver(u64),
}

/// The members that a group is to have.
#[derive(Clone, Copy)]
pub(crate) struct Goal<'c> {
    voters: &'c [u64],
    /// Those that are not among `voters` only follow the log.
    learners: &'c [u64],
    factor: usize,
}

impl<'c> Goal<'c> {
    pub fn new(catalog: &Catalog, voters: &'c [u64], learners: &'c [u64]) -> Self {
        Self { voters, learners, factor: catalog.settings().replication_factor() as usize }
    }
}

pub(crate) fn next_move(membership: &Membership, leader: u64, goal: Goal) -> Option<Move> {
    if membership.joint {
        return Some(Move::Change(MembershipChange::FinishJoint));
    }
    step(&membership.members, leader, goal)
}

fn step(members: &[Member], leader: u64, Goal { voters, learners, factor }: Goal) -> Option<Move> {
    let find = |test: &dyn Fn(&Member) -> bool| members.iter().find(|member| test(member)).map(|member| member.node);
    let should_vote = |member: &Member| voters.contains(&member.node);
    let change = |change| Some(Move::Change(change));

    if let Some(node) = find(&|member| !member.voter && !should_vote(member) && !learners.contains(&member.node)) {
        return change(MembershipChange::Remove(node));
    }
    if let Some(&node) = voters.iter().chain(learners).find(|&&node| members.iter().all(|member| member.node != node)) {
        return change(MembershipChange::AddLearner(node));
    }
    if let Some(node) = find(&|member| !member.voter && should_vote(member) && member.up && member.caught_up) {
        return change(MembershipChange::Promote(node));
    }
    let staying = || members.iter().filter(|member| should_vote(member));
    if !staying().all(|member| member.voter) || 2 * staying().filter(|member| member.up).count() <= voters.len() {
        return None;
    }
    // Such a placement was made without knowing of the voter that it leaves out, and will take it back.
    if voters.len() < factor {
        return None;
    }
    let leaving = members.iter().filter(|member| member.voter && !should_vote(member));
    match leaving.min_by_key(|member| (member.node == leader, member.up))?.node {
        node if node == leader => {
            find(&|member| should_vote(member) && member.up && member.caught_up).map(Move::HandOver)
        }
        node if learners.contains(&node) => change(MembershipChange::Demote(node)),
        node => change(MembershipChange::Remove(node)),
    }
}

#[cfg(test)]
mod tests {
    use MembershipChange::{AddLearner, Demote, Promote, Remove};

    use super::*;

    fn member(node: u64, voter: bool, up: bool) -> Member {
        Member { replica: node, node, voter, up, caught_up: up }
    }

    fn step(members: &[Member], leader: u64, voters: &[u64], learners: &[u64]) -> Option<Move> {
        super::step(members, leader, Goal { voters, learners, factor: voters.len() })
    }

    #[test]
    fn no_voter_is_removed_if_the_rest_are_fewer_than_the_replication_factor() {
        let members = [member(1, true, false), member(2, true, true), member(3, true, true)];
        for learners in [&[][..], &[1, 2, 3]] {
            assert_eq!(super::step(&members, 3, Goal { voters: &[2, 3], learners, factor: 3 }), None);
        }
    }

    #[test]
    fn a_move_adds_before_it_removes_and_the_leader_leaves_last() {
        let mut members = vec![member(1, true, true), member(2, true, true), member(3, true, true)];
        assert_eq!(step(&members, 1, &[2, 3, 4], &[]), Some(Move::Change(AddLearner(4))));
        members.push(member(4, false, false));
        assert_eq!(step(&members, 1, &[2, 3, 4], &[]), None);
        members[3] = member(4, false, true);
        assert_eq!(step(&members, 1, &[2, 3, 4], &[]), Some(Move::Change(Promote(4))));
        members[3].voter = true;
        assert_eq!(step(&members, 1, &[2, 3, 4], &[]), Some(Move::HandOver(2)));
        assert_eq!(step(&members, 2, &[2, 3, 4], &[]), Some(Move::Change(Remove(1))));
        assert_eq!(step(&members, 2, &[2, 3, 4], &[1]), Some(Move::Change(Demote(1))));
    }

    #[test]
    fn no_voter_is_removed_if_the_rest_lack_a_majority() {
        let members = [member(1, true, true), member(2, true, true), member(3, true, false)];
        assert_eq!(step(&members, 1, &[1, 3], &[]), None);
        assert_eq!(step(&members, 1, &[1, 2], &[]), Some(Move::Change(Remove(3))));
    }
}
