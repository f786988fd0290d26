//! Real Chinese, Japanese and Korean pages, from the folder `shared/data` beside the project.

use std::collections::BTreeSet;
use std::path::Path;

use concord::api::*;
use concord::{NewTable, Source};

use crate::support::*;

fn is_unspaced(c: char) -> bool {
    matches!(c, 'ぁ'..='ゖ' | 'ァ'..='ヺ' | 'ー' | '一'..='鿿' | '가'..='힣')
}

#[tokio::test(flavor = "multi_thread")]
async fn words_of_real_pages_find_them_under_each_parser() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/data/help-cjk.jsonl.xz");
    if !path.exists() {
        return println!("skipped: there is no {}", path.display());
    }
    let (node, _folder) = embedded().await;
    let new = NewTable { index: "standard".into(), ..NewTable::default() };
    let (_, sources) = node.create_table_for("help", vec![Source::file(path).unwrap()], new).await.unwrap();
    for parser in ["multilingual", "ngram"] {
        node.create_index(IndexSpec::new("help", parser, &["title", "body"]).with_parser(parser)).await.unwrap();
    }
    assert_eq!(node.load("help", sources, |_| {}).await.unwrap(), 4914);
    node.flush("help").await.unwrap();

    let (mut pages, mut scan) =
        (Vec::new(), Some(ScanRequest { table: "help".into(), limit: Some(1000), ..Default::default() }));
    while let Some(request) = scan {
        let page = node.scan(request.clone()).await.unwrap();
        let text =
            |row: &Row| ["title", "body"].map(|name| row.get(name).unwrap().as_text().unwrap_or_default()).join("\n");
        pages.extend(
            page.rows
                .iter()
                .flat_map(|stored| &stored.row)
                .map(|row| (row.get("id").unwrap().as_int().unwrap(), text(row))),
        );
        scan = page.next.map(|start| ScanRequest { start: Some(start), ..request });
    }
    let found = async |parser: &str, word: &str| -> BTreeSet<i64> {
        let request =
            SearchRequest { keys_only: true, ..SearchRequest::new("help", parser, word).with_mode(MatchMode::All) };
        keys(&node.search(request.with_limit(10_000)).await.unwrap()).into_iter().collect()
    };

    // A word is a run that the page's own punctuation sets off, or one that the dictionary finds in it.
    let (mut words, mut inner, mut inner_found) = (0, 0, 0);
    for (id, text) in pages.iter().step_by(16) {
        let runs = text
            .split(|c: char| !c.is_alphanumeric())
            .filter(|run| run.chars().count() > 1 && run.chars().all(is_unspaced));
        let Some(run) = runs.clone().nth(*id as usize % runs.count().max(1)) else { continue };
        words += 1;
        let having = |word: &str| {
            pages.iter().filter(|(_, text)| text.contains(word)).map(|(id, _)| *id).collect::<BTreeSet<_>>()
        };
        assert!(found("multilingual", run).await.contains(id), "{run}");
        let tokens = concord::analyze("multilingual", run).unwrap().tokens;
        let longest = tokens
            .iter()
            .map(|token| &token.text[..])
            .filter(|word| word.chars().count() > 1)
            .max_by_key(|word| word.len());
        for word in [run].into_iter().chain(longest) {
            let having = having(word);
            assert!(
                found("standard", word).await.is_superset(&having) && found("ngram", word).await.is_superset(&having),
                "{word}"
            );
        }
        if let Some(word) = longest {
            inner += 1;
            inner_found += usize::from(found("multilingual", word).await.contains(id));
        }
    }
    assert!(
        words > 250 && inner > 150 && inner_found == inner,
        "{words} runs; {inner_found} of {inner} words inside them"
    );
}
