//! Searching a [`Rig`], and what the oracle says to the same request.

use concord_codec::KeyRange;
use concord_oracle::{Need, Question, Wish};
use concord_proto::internal::{FindingsReport, Presentation, Selection};
use concord_proto::v1::expression::Kind;
use concord_proto::v1::*;
use concord_shard::{ReadError, ShardSearch};

use crate::rig::*;

/// Hits, and the number of matches.
pub type Answer = (Vec<(i64, f64)>, u64);

/// Any mode but the boolean one.
pub fn wish_of(expression: &Expression) -> Wish {
    let clause = |clause: &Clause| {
        let need = [Need::Should, Need::Must, Need::MustNot][clause.occur as usize];
        (need, wish_of(clause.expression.as_ref().unwrap()))
    };
    match expression.kind.as_ref().unwrap() {
        Kind::EveryRow(_) => Wish::EveryRow,
        Kind::Group(group) => {
            Wish::Group { clauses: group.clauses.iter().map(clause).collect(), at_least: group.at_least as usize }
        }
        Kind::Match(words) => {
            let (text, typos) = (words.text.clone(), words.typos as usize);
            match words.mode() {
                MatchMode::Any => Wish::Words { text, at_least: words.at_least as usize, typos },
                MatchMode::All => Wish::Words { text, at_least: usize::MAX, typos },
                MatchMode::Phrase => Wish::Phrase { text, slop: words.slop as usize, typos },
                MatchMode::Prefix => Wish::Prefix { text, typos },
                MatchMode::Boolean => panic!("the oracle parses no syntax"),
            }
        }
    }
}

/// The same request, for an expression.
pub fn asking(mut info: FtsQueryInfo, expression: impl Into<Expression>) -> FtsQueryInfo {
    let fields = info.match_expr.unwrap().fields;
    info.match_expr = Some(FtsMatchExpr { fields, expression: Some(expression.into()), ..Default::default() });
    info
}

impl Rig {
    /// Searches all of one node's shards in `range`, as a node does. Returns the hits with their
    /// scores too, which for the first few must be the sum of their explanation's.
    pub fn select(
        &self,
        node: usize,
        info: &FtsQueryInfo,
        selection: Selection,
        range: &KeyRange,
    ) -> Result<(Vec<(i64, f64)>, FindingsReport), ReadError> {
        let shards = self.nodes[node].store.shards();
        let pinned =
            shards.iter().map(|shard| shard.pin_index(key_of(info.index_id()))).collect::<Result<Vec<_>, _>>()?;
        for (shard, _) in shards.iter().zip(&pinned).filter(|(_, pinned)| pinned.take_wish_to_merge()) {
            shard.merge_delta(key_of(info.index_id()))?;
        }
        let mut search =
            ShardSearch::new(pinned, range.clone(), |pinned| Ok(pinned.bind(info)?.selecting(selection.clone())))?;
        let statistics = search.statistics()?;
        let report = search.find(&statistics)?;

        let id = |key: &[u8]| self.table.decode_key(key).unwrap().values[0].as_int().unwrap();
        let mut hits: Vec<_> = report.hits.iter().map(|hit| (id(&hit.key), hit.score)).collect();
        let shown = if search.query().is_ranked() { 3 } else { usize::MAX };
        let keys: Vec<_> = report.hits.iter().map(|hit| &hit.key).take(shown).collect();
        let (wanted, mut places) =
            (Presentation { explain: search.query().is_scored(), ..Default::default() }, hits.iter_mut());
        search.present(&keys, &wanted, &statistics, |hit| {
            let (_, score) = places.next().unwrap();
            *score = hit.score.unwrap_or(*score);
            assert_eq!(
                hit.explanation.unwrap_or_default().terms.iter().fold(0.0, |sum, term| sum + term.score),
                *score
            );
            Ok::<_, ReadError>(())
        })?;
        Ok((hits, report))
    }

    pub fn search_in(&self, node: usize, info: &FtsQueryInfo, range: &KeyRange) -> Result<Answer, ReadError> {
        let (hits, report) = self.select(node, info, Selection { count: true, ..Default::default() }, range)?;
        Ok((hits, report.count))
    }

    /// The answer, which must be the same to the bit on every replica.
    pub fn search(&self, info: &FtsQueryInfo) -> Result<Answer, ReadError> {
        let answer = self.search_in(0, info, self.table.range())?;
        (1..self.nodes.len())
            .for_each(|node| assert_eq!(self.search_in(node, info, self.table.range()).unwrap(), answer));
        Ok(answer)
    }

    /// Every match of a `match_expr` request, over the rows that `is_in` accepts.
    pub fn all_expected(&self, info: &FtsQueryInfo, is_in: impl Fn(&i64) -> bool) -> Vec<(i64, f64)> {
        let (wanted, indexed) =
            (info.match_expr.as_ref().unwrap(), self.table.index_by_id(info.index_id()).unwrap().logical_col_ids());
        let weight =
            |col_id: &i64| Some(wanted.fields.iter().find(|field| field.col_id == *col_id)?.weight.unwrap_or(1.0));
        let columns = indexed.iter().filter_map(|col_id| Some(((col_id - TITLE) as usize, weight(col_id)?))).collect();
        let wish = wish_of(&wanted.expression.clone().unwrap_or(Match::new(wanted.mode(), &wanted.text).into()));
        let mut hits = self.oracle.search_among(&Question { wish, columns }, is_in);
        if info.query_type() == FtsQueryType::NoScore {
            hits.iter_mut().for_each(|hit| hit.1 = 0.0);
            hits.sort_by_key(|hit| hit.0);
        }
        hits
    }

    pub fn expected(&self, info: &FtsQueryInfo, is_in: impl Fn(&i64) -> bool) -> Answer {
        let hits = self.all_expected(info, is_in);
        (hits.iter().copied().take(info.top_k.unwrap_or(10) as usize).collect(), hits.len() as u64)
    }

    /// The ids that a search finds, after checking it against the oracle.
    #[track_caller]
    pub fn found(&self, info: &FtsQueryInfo) -> Vec<i64> {
        let answer = self.search(info).unwrap();
        assert_eq!(answer, self.expected(info, |_| true));
        answer.0.into_iter().map(|(id, _)| id).collect()
    }
}
