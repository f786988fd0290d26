//! Paging, streaming, highlights, explanations and limits. What matches, and its score, is tested against the oracle.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use concord::api::*;
use concord::{Client, ErrorKind};
use futures::TryStreamExt;

use crate::support::*;

fn search(text: &str) -> SearchRequest {
    SearchRequest::new("notes", "words", text)
}

/// Many have equal scores, and equal titles.
async fn fill(client: &Client, rows: i64) {
    let row = |id: i64| {
        let title = (id % 5 > 0).then(|| format!("shelf {}", id % 3));
        Row::new().with("id", id).with("title", title).with("body", "kettle ".repeat(1 + id as usize % 4))
    };
    client.write("notes", (0..rows).map(|id| Mutation::put(row(id))).collect()).await.unwrap();
}

#[tokio::test]
async fn pages_lose_and_repeat_nothing_while_shards_split_merge_and_compact() {
    both_ways(async |client| {
        fill(client, 100).await;
        let no_score = SearchRequest { no_score: true, ..search("kettle") };
        for request in [search("kettle"), search("kettle").with_sort("title", true), no_score] {
            let whole = client.search(request.clone().with_limit(1000)).await.unwrap();
            let (mut hits, mut next) = (Vec::new(), Some(request.with_limit(13)));
            while let Some(request) = next {
                let page = client.search(request.clone()).await.unwrap();
                next = request.after_page(&page);
                hits.extend(page.hits);
                match &client.cluster_status().await.unwrap().shards[..] {
                    [left, right, _] => client.merge_shards(left.id, right.id).await.unwrap(),
                    [_] => client.split_shard("notes", 50).await.unwrap(),
                    _ => client.split_shard("notes", hits.len() as i64).await.unwrap(),
                }
                client.compact("notes").await.unwrap();
            }
            assert!(hits == whole.hits && hits.len() == 100 && whole.next.is_none());
        }
    })
    .await;
}

#[tokio::test]
async fn a_stream_has_every_match_once_with_its_score() {
    both_ways(async |client| {
        fill(client, 12_000).await;
        let best = client.search(search("kettle").with_limit(1)).await.unwrap().hits.remove(0);
        let (mut pages, mut hits) = (client.search_all(search("kettle").with_count()), Vec::new());
        while let Some(page) = pages.try_next().await.unwrap() {
            assert_eq!(page.total, hits.is_empty().then_some(12_000));
            hits.extend(page.hits);
            if hits.len() == 3000 {
                client.split_shard("notes", 5500).await.unwrap();
            }
        }
        assert!(hits.iter().map(|hit| hit.key.clone().unwrap()).eq((0..12_000).map(Key::from)) && hits.contains(&best));
        let error = client.search_all(SearchRequest::new("notes", "nothing", "")).try_next().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::NotFound);
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn while_rows_are_loaded_every_total_equals_its_hits_and_every_hit_has_its_row() {
    let ((node, _folder), done) = (embedded().await, AtomicBool::new(false));
    let write = async {
        for id in 0..200 {
            node.put("notes", note(id, "kettle")).await.unwrap();
        }
        done.store(true, Ordering::Relaxed);
    };
    let read = async {
        while !done.load(Ordering::Relaxed) {
            let found = node.search(search("kettle").with_limit(200).with_count()).await.unwrap();
            assert!(found.total == Some(found.hits.len() as u64) && found.hits.iter().all(|hit| hit.row.is_some()));
            tokio::task::yield_now().await;
        }
    };
    tokio::join!(write, read);
}

#[tokio::test]
async fn snippets_mark_what_matched_and_escape_the_rest() {
    let (node, _folder) = embedded().await;
    let long = format!(
        "{}A kettle. {}The copper kettle sings. {}",
        "Far away. ".repeat(30),
        "Nothing. ".repeat(30),
        "After it. ".repeat(30)
    );
    let cases: [(&str, Expression, u32, &str); 8] = [
        (
            "<b>Kettle</b> & \"Crème\" 'x'",
            Match::any("kettle creme b").into(),
            200,
            "&lt;<mark>b</mark>&gt;<mark>Kettle</mark>&lt;/<mark>b</mark>&gt; &amp; &quot;<mark>Crème</mark>&quot; &#x27;x&#x27;",
        ),
        (
            "copper pot, copper kettle",
            Match::phrase("copper kettle").into(),
            200,
            "copper pot, <mark>copper kettle</mark>",
        ),
        (
            "Kettles, a kettel, a lid",
            Group::new()
                .must(Match::prefix("kettles"))
                .should(Match::any("kettle").with_typos(1))
                .must_not(Match::all("lid pan"))
                .into(),
            0,
            "<mark>Kettles</mark>, a <mark>kettel</mark>, a lid",
        ),
        ("新款ＵＳＢ水壶，水杯", Match::any("usb 水壶").into(), 200, "新款<mark>ＵＳＢ水壶</mark>，水杯"),
        (
            &long,
            Match::any("copper kettle").into(),
            50,
            "…Nothing. The <mark>copper</mark> <mark>kettle</mark> sings. After it.…",
        ),
        ("one two three kettle", Match::any("kettle").into(), 14, "…three <mark>kettle</mark>"),
        ("一二三四五水壶六七八九", Match::any("水壶").into(), 6, "…四五<mark>水壶</mark>六七…"),
        ("a kettle", Match::any("kettle").into(), 3, "…<mark>ket</mark>…"),
    ];
    for (body, expression, length, html) in cases {
        node.put("notes", note(1, body)).await.unwrap();
        let highlight = Some(Highlight { columns: vec![], length: Some(length) });
        let request =
            SearchRequest { highlight, keys_only: true, ..SearchRequest::matching("notes", "words", expression) };
        let [snippet] = &node.search(request).await.unwrap().hits[0].snippets[..] else { panic!("{body}") };
        let of = |span: &Span| &body[span.start as usize..span.end as usize];
        assert_eq!(
            (&snippet.column[..], &snippet.html[..], &snippet.text[..]),
            ("body", html, of(&snippet.span.unwrap()))
        );
        assert!(
            snippet
                .matches
                .iter()
                .map(of)
                .eq(html.split("<mark>").skip(1).map(|marked| marked.split_once('<').unwrap().0))
        );
    }
}

#[tokio::test]
async fn a_request_past_a_limit_or_with_a_mistake_is_refused_with_its_cause() {
    both_ways(async |client| {
        fill(client, 20).await;
        let cursor = client.search(search("kettle")).await.unwrap().next.unwrap();
        let matching = |expression: Expression| SearchRequest::matching("notes", "words", expression);
        let nested = (0..17).fold(Match::any("x").into(), |inner: Expression, _| Group::new().must(inner).into());
        let boolean = |text: &str| search(text).with_mode(MatchMode::Boolean);
        let filtered = |text: &str| search("kettle").with_filter(Filter::text(text));
        let cases = [
            (boolean("+copper \"tin kettle"), "this quote is never closed, at character 9: +copper ▶\"tin kettle"),
            (boolean("é (a (b)"), "this `(` is never closed, at character 3"),
            (boolean("a) b"), "closes no `(`, at character 2"),
            (boolean("a + b"), "right after this operator, at character 3"),
            (boolean("~a"), "not supported"),
            (boolean(&"(".repeat(60_000)), "16 levels deep"),
            (boolean(&(0..65).map(|number| format!("w{number}* ")).collect::<String>()), "65 prefixes"),
            (search(&"a ".repeat(5000)), "5000 words"),
            (search(&"a".repeat(70_000)), "70000 bytes of text"),
            (search(&"a".repeat(230)).with_mode(MatchMode::Prefix), "230 bytes in a prefix"),
            (matching(nested), "17 levels of groups"),
            (matching((0..5000).fold(Group::new(), |group, _| group.should(EveryRow {})).into()), "5000 clauses"),
            (matching(Expression::default()), "a part of the expression is empty"),
            (matching(Match::any("x").with_typos(3).into()), "3 typos"),
            (SearchRequest { slop: 1, ..search("a b") }, "only in mode `phrase`"),
            (SearchRequest { text: "x".into(), ..matching(EveryRow {}.into()) }, "give one"),
            (SearchRequest { after: cursor.clone(), ..search("shelf") }, "from another search"),
            (SearchRequest { after: cursor.clone(), ..filtered("id > 1") }, "from another search"),
            (SearchRequest { after: cursor[..9].into(), ..search("kettle") }, "is not a cursor"),
            (SearchRequest { explain: true, no_score: true, ..search("x") }, "none to explain"),
            (SearchRequest { select: vec!["titel".into()], ..search("x") }, "no column `titel`"),
            (search("x").with_sort("id", true).with_sort("ID", false), "listed twice"),
            (filtered("id >= 1 and"), "expected a column, at character 12"),
            (filtered("id = 1.5"), "column `id` takes int values"),
            (filtered("title != null"), "test it with `is null`"),
            (filtered(&"(".repeat(500_000)), "over 32 levels"),
            (filtered(&("id=1 or ".repeat(2000) + "id=1")), "over 1024 parts"),
            (search("x").with_filter(Filter::one_of("id", 0..70_000)), "over 65536 values"),
        ];
        for (request, expected) in cases {
            let error = client.search(request).await.expect_err(expected);
            assert!(error.kind() == ErrorKind::Invalid && error.to_string().contains(expected), "{expected}: {error}");
        }
    })
    .await;
}

#[tokio::test]
async fn counting_by_too_many_values_is_refused_wherever_the_rows_are() {
    let (node, _folder) = embedded().await;
    for id in 0..3 {
        node.put("notes", note(id, &format!("kettle {id}{}", " ".repeat(6 << 20)))).await.unwrap();
    }
    for _ in 0..2 {
        let request = search("kettle").with_limit(0).with_count_by("body");
        assert!(node.search(request.clone()).await.unwrap_err().to_string().contains("narrow the search"));
        assert_eq!(node.search(request.with_filter(Filter::text("id < 2"))).await.unwrap().counts[0].distinct, 2);
        node.split_shard("notes", 1).await.unwrap();
        node.flush("notes").await.unwrap();
    }
}

/// Each of these would take minutes, and hold one of the few turns that heavy searches share.
#[tokio::test(flavor = "multi_thread")]
async fn searches_past_their_deadline_stop_and_leave_room_for_others() {
    let (node, _folder) = embedded().await;
    let body = "a b ".repeat(5000);
    node.write("notes", (0..1000).map(|id| Mutation::put(note(id, &body))).collect()).await.unwrap();
    node.flush("notes").await.unwrap();
    let slow = (0..1000).fold(Group::new(), |group, slop| group.should(Match::phrase("a b a b").with_slop(slop)));
    let (hasty, turns) =
        (node.with_timeout(Duration::from_millis(300)), 4 * std::thread::available_parallelism().unwrap().get());
    let slow =
        (0..2 * turns).map(|_| hasty.search(SearchRequest::matching("notes", "words", slow.clone()).with_limit(1000)));
    assert!(
        futures::future::join_all(slow)
            .await
            .into_iter()
            .all(|found| found.unwrap_err().kind() == ErrorKind::Unavailable)
    );

    let heavy = search("a").with_mode(MatchMode::Prefix).with_count();
    assert_eq!(node.with_timeout(Duration::from_secs(60)).search(heavy).await.unwrap().total, Some(1000));
}
