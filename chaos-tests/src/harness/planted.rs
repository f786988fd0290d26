//! Bugs that a special build has, to show that the harness can fail.

use std::fmt;

use clap::ValueEnum;

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Bug {
    AckBeforeFsync,
    NoReadBarrier,
    SplitLosesDelta,
    MergeWidensBounds,
    SnapshotDropsLayout,
    SearchOmitsDelta,
}

impl Bug {
    /// A bug counts as caught only by the check that is meant for it, and not by just any failure.
    pub fn is_shown_by(self, violation: &str) -> bool {
        let symptoms: &[&str] = match self {
            Self::AckBeforeFsync | Self::NoReadBarrier => &["is not linearizable"],
            Self::SplitLosesDelta | Self::MergeWidensBounds | Self::SearchOmitsDelta => &["missed row", "found row"],
            Self::SnapshotDropsLayout => &["a tracked index changed", "its metadata differs"],
        };
        symptoms.iter().any(|symptom| violation.contains(symptom))
    }
}

impl fmt::Display for Bug {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().as_ref().map_or("", |value| value.get_name()))
    }
}
