//! Each feature of a search, as Concord and OpenSearch are asked for it, and its right answer.

use std::collections::HashMap;

use concord::api::{EveryRow, Filter, Match, MatchMode, Operator, SearchRequest};
use concord_oracle::{Need, Oracle, Question, Wish};
use serde_json::{Value as Json, json};

use crate::cluster::request;
use crate::queries::HITS;

/// A streamed search with more matches is left out, as it would take most of the run.
const STREAMED_ROWS_MAX: usize = 50_000;
const EXCLUDED: &str = "war";

#[derive(Clone, Copy, PartialEq)]
pub enum Reading {
    FirstPage,
    SecondPage,
    Everything,
}

/// One search, for one feature.
pub struct Trial {
    pub feature: &'static str,
    pub reading: Reading,
    pub request: SearchRequest,
    /// The same in each of OpenSearch's forms.
    pub bodies: Vec<Json>,
    /// Those that the reading gets.
    pub hits: Vec<(i64, f64)>,
    pub count: u64,
    /// The commonest titles, if they are counted.
    pub titles: Vec<(String, u64)>,
}

/// What the right answers are worked out from.
pub struct Known<'c> {
    pub oracle: &'c Oracle<i64>,
    pub titles: &'c HashMap<i64, String>,
    /// Ascending.
    pub ids: &'c [i64],
}

/// In each form that asks this question. `most_fields` would count words in each column apart.
fn words(text: &str, fields: &[&str], needed: usize) -> Vec<Json> {
    let clause = json!({ "query": text, "fields": fields, "minimum_should_match": needed });
    let of_type = |form: &str| json!({ "multi_match": with(&clause, json!({ "type": form })) });
    let forms = [json!({ "combined_fields": clause }), of_type("cross_fields")];
    forms.into_iter().chain((needed == 1).then(|| of_type("most_fields"))).collect()
}

fn with(object: &Json, more: Json) -> Json {
    [object, &more]
        .into_iter()
        .filter_map(Json::as_object)
        .flatten()
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect()
}

fn trial(feature: &'static str, request: SearchRequest, queries: &[Json], more: Json, all: &[(i64, f64)]) -> Trial {
    let body = |query| with(&json!({ "size": HITS, "track_total_hits": false, "query": query }), more.clone());
    let (bodies, hits) = (queries.iter().map(body).collect(), all.iter().copied().take(HITS).collect());
    Trial { feature, reading: Reading::FirstPage, request, bodies, hits, count: all.len() as u64, titles: Vec::new() }
}

impl Known<'_> {
    /// `text` has several words.
    pub fn trials(&self, text: &str) -> Vec<Trial> {
        let any = self.oracle.search(&Question::words(text, false, &[0, 1]));
        let mut trials = self.matching(text);
        trials.extend(self.selecting(text, &any));
        trials.extend(self.showing(text, &any));
        trials
    }

    fn matching(&self, text: &str) -> Vec<Trial> {
        let (both, plain) = (["title", "body"], json!({}));
        let ask = |wish| self.oracle.search(&Question::new(wish, &[0, 1]));
        let any = |text: &str, at_least, typos| Wish::Words { text: text.to_owned(), at_least, typos };
        let multi =
            |text: &str, more| [json!({ "multi_match": with(&json!({ "query": text, "fields": both }), more) })];
        let of = |words: Match| SearchRequest { expression: Some(words.into()), ..request("") };

        let phrase = |feature, slop: u32| {
            let hits = ask(Wish::Phrase { text: text.to_owned(), slop: slop as usize, typos: 0 });
            let queries = multi(text, json!({ "type": "phrase", "slop": slop }));
            trial(feature, of(Match::phrase(text).with_slop(slop)), &queries, json!({}), &hits)
        };
        let prefix = |feature, text: &str| {
            let (hits, queries) = (
                ask(Wish::Prefix { text: text.to_owned(), typos: 0 }),
                multi(text, json!({ "type": "bool_prefix", "operator": "and" })),
            );
            trial(feature, of(Match::prefix(text)), &queries, json!({}), &hits)
        };
        let (first, rest) = text.split_once(' ').unwrap_or_default();
        let (start, last) = text.rsplit_once(' ').unwrap_or_default();
        let clauses =
            vec![(Need::Must, any(first, 1, 0)), (Need::Should, any(rest, 1, 0)), (Need::MustNot, any(EXCLUDED, 1, 0))];
        let forms = |text| words(text, &both, 1).into_iter();
        let boolean = forms(first).zip(forms(rest)).zip(forms(EXCLUDED));
        let boolean =
            boolean.map(|((must, should), not)| json!({ "bool": { "must": must, "should": should, "must_not": not } }));
        let weighted = |columns: Vec<(usize, f64)>| self.oracle.search(&Question { wish: any(text, 1, 0), columns });
        vec![
            phrase("phrase", 0),
            phrase("phrase, slop 2", 2),
            trial(
                "at least 2 words",
                of(Match::any(text).with_at_least(2)),
                &words(text, &both, 2),
                plain.clone(),
                &ask(any(text, 2, 0)),
            ),
            prefix("words and a prefix of 4 letters", &format!("{start} {last:.4}")),
            prefix("a prefix of 4 letters alone", &format!("{last:.4}")),
            trial(
                "up to 2 typos",
                of(Match::any(text).with_typos(2)),
                &multi(text, json!({ "type": "most_fields", "fuzziness": "AUTO" })),
                plain.clone(),
                &ask(any(text, 1, 2)),
            ),
            trial(
                "must, should and must not",
                request(&format!("+{text} -{EXCLUDED}")).with_mode(MatchMode::Boolean),
                &boolean.collect::<Vec<_>>(),
                plain.clone(),
                &ask(Wish::Group { clauses, at_least: 0 }),
            ),
            trial(
                "weights",
                request(text).with_column("title", 3.0).with_column("body", 1.0),
                &words(text, &["title^3", "body"], 1),
                plain.clone(),
                &weighted(vec![(0, 3.0), (1, 1.0)]),
            ),
            trial(
                "one of the columns",
                request(text).with_column("body", 1.0),
                &words(text, &["body"], 1),
                plain,
                &weighted(vec![(1, 1.0)]),
            ),
        ]
    }

    fn selecting(&self, text: &str, any: &[(i64, f64)]) -> Vec<Trial> {
        let (queries, title) =
            (words(text, &["title", "body"], 1), |id: &i64| self.titles.get(id).map_or("", String::as_str));
        let (from, to) = (self.ids[self.ids.len() / 2], self.ids[self.ids.len() * 6 / 10]);
        let in_range =
            |query| json!({ "bool": { "must": query, "filter": { "range": { "id": { "gte": from, "lte": to } } } } });
        let filter = Filter::text(format!("id between {from} and {to}"));
        let passing: Vec<_> = any.iter().copied().filter(|(id, _)| (from..=to).contains(id)).collect();

        let wanted = title(&any.first().map_or(from, |(id, _)| *id));
        let titled: Vec<_> = self.ids.iter().filter(|id| title(id) == wanted).map(|&id| (id, 0.0)).collect();
        let browse = SearchRequest { expression: Some(EveryRow {}.into()), ..request("") };
        let browse = browse.with_filter(Filter::compare("title", Operator::Equal, wanted));

        let (mut by_id, mut by_title, mut titles) = (any.to_vec(), any.to_vec(), HashMap::<&str, u64>::new());
        by_id.sort_by_key(|(id, _)| std::cmp::Reverse(*id));
        by_title.sort_by_cached_key(|(id, _)| (title(id), *id));
        any.iter().for_each(|(id, _)| *titles.entry(title(id)).or_default() += 1);
        let mut titles: Vec<_> = titles.into_iter().map(|(title, rows)| (title.to_owned(), rows)).collect();
        titles.sort_by(|a, b| b.1.cmp(&a.1).then(a.0.cmp(&b.0)));
        titles.truncate(HITS);
        let by_value = json!({ "aggs": { "titles": { "terms": { "field": "title.value" } } } });
        vec![
            trial(
                "filter that passes a tenth",
                request(text).with_filter(filter),
                &queries.iter().map(in_range).collect::<Vec<_>>(),
                json!({}),
                &passing,
            ),
            trial(
                "filter on a title, without words",
                browse,
                &[json!({ "bool": { "filter": { "term": { "title.value": wanted } } } })],
                json!({}),
                &titled,
            ),
            trial(
                "sorted by a number",
                request(text).with_sort("id", true),
                &queries,
                json!({ "sort": [{ "id": "desc" }] }),
                &by_id,
            ),
            trial(
                "sorted by a text",
                request(text).with_sort("title", false),
                &queries,
                json!({ "sort": ["title.value"] }),
                &by_title,
            ),
            trial("exact count", request(text).with_count(), &queries, json!({ "track_total_hits": true }), any),
            Trial { titles, ..trial("counts by title", request(text).with_count_by("title"), &queries, by_value, any) },
        ]
    }

    fn showing(&self, text: &str, any: &[(i64, f64)]) -> Vec<Trial> {
        let queries = words(text, &["title", "body"], 1);
        let highlight = json!({ "highlight": { "encoder": "html", "number_of_fragments": 1, "fragment_size": 200, "fields": { "title": {}, "body": {} } } });
        let second = trial(
            "second page",
            request(text),
            &queries,
            json!({ "sort": ["_score", "_doc"] }),
            &any[HITS.min(any.len())..],
        );
        let mut trials = vec![
            trial(
                "chosen columns",
                SearchRequest { select: vec!["id".into(), "title".into()], ..request(text) },
                &queries,
                json!({ "_source": ["id", "title"] }),
                any,
            ),
            trial("highlights", request(text).with_highlight(), &queries, highlight, any),
            trial(
                "explanations",
                SearchRequest { explain: true, ..request(text) },
                &queries,
                json!({ "explain": true }),
                any,
            ),
        ];
        trials.extend((any.len() > HITS).then_some(Trial { reading: Reading::SecondPage, ..second }));
        if any.len() <= STREAMED_ROWS_MAX {
            let mut hits: Vec<_> = any.iter().map(|(id, _)| (*id, 0.0)).collect();
            hits.sort_by_key(|(id, _)| *id);
            let keys = SearchRequest { no_score: true, keys_only: true, ..request(text) };
            let scroll = json!({ "size": 1000, "track_total_hits": true, "sort": ["_doc"], "stored_fields": "_none_", "docvalue_fields": ["id"] });
            trials.push(Trial {
                reading: Reading::Everything,
                hits,
                ..trial("the keys of all matches", keys, &queries[2..], scroll, any)
            });
        }
        trials
    }
}
