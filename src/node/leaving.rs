//! Stopping so that no client notices.
//!
//! The node first refuses clients, and shows itself to surveys as down, so that no leader is sent
//! its way. It hands over what it leads while it still answers other nodes. Then it refuses those
//! too, and lets the calls under way finish. Its replicas follow their new leaders all the while,
//! which is how a proposal that it made as leader still gets its outcome.

use std::sync::Arc;
use std::time::Duration;

use concord_raft::Group;
use futures::future::join_all;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::Core;
use crate::member::Member;
use crate::service::Survey;

/// Both count from the start.
const HAND_OVER_TIME_MAX: Duration = Duration::from_secs(4);
const LEAVE_TIME_MAX: Duration = Duration::from_secs(8);
/// After this, another voter is asked.
const TAKE_OVER_WAIT: Duration = Duration::from_secs(1);
const CATCH_UP_PAUSE: Duration = Duration::from_millis(50);

impl Core {
    /// All that comes before the node's tasks and groups stop.
    pub(super) async fn leave(&self) {
        let (started, member) = (Instant::now(), self.member.load_full());
        self.lifetime.refuse_clients();
        let hand_over = |until: Instant| {
            let member = member.clone();
            async move {
                let Some(member) = member else { return };
                if timeout_at(until, member.hand_over_all()).await.is_err() {
                    tracing::warn!("no voter took over in time; the others will elect a leader");
                }
            }
        };
        hand_over(started + HAND_OVER_TIME_MAX).await;
        if timeout_at(started + LEAVE_TIME_MAX, self.lifetime.finish_calls()).await.is_err() {
            return tracing::warn!("cutting short the calls that are still under way");
        }
        // An election that had begun before may have been won since.
        hand_over((Instant::now() + TAKE_OVER_WAIT).min(started + LEAVE_TIME_MAX)).await;
    }
}

impl Member {
    /// Returns once this node leads only groups that have nobody else to lead them.
    async fn hand_over_all(&self) {
        self.host.stop_campaigning();
        for round in 0.. {
            let mut led: Vec<Arc<Group>> = self.host.groups();
            led.retain(|group| group.leader() == Some(self.id()) && !group.other_voters().is_empty());
            if led.is_empty() {
                return;
            }
            let survey = self.survey(&self.catalog()).await;
            let attempts: Vec<_> = led.iter().map(|group| self.try_hand_over(group, &survey, round)).collect();
            if !join_all(attempts).await.contains(&true) {
                return;
            }
        }
    }

    /// Returns whether any other voter is up and staying.
    async fn try_hand_over(&self, group: &Group, survey: &Survey, round: u64) -> bool {
        let mut heirs = group.other_voters();
        heirs.retain(|voter| survey.is_up(voter.node));
        if heirs.is_empty() {
            return false;
        }
        heirs.retain(|voter| voter.up && voter.caught_up);
        // The groups spread over the heirs, and each round tries the next.
        match (group.id() + round).checked_rem(heirs.len() as u64) {
            Some(place) => {
                group.hand_over(heirs[place as usize].node).await;
                drop(timeout(TAKE_OVER_WAIT, group.leader_replaced(self.id())).await);
            }
            None => sleep(CATCH_UP_PAUSE).await,
        }
        true
    }
}
