//! Runs the `console` examples of the manual in order, and compares what they print.
//!
//! `REWRITE_EXAMPLES=1` puts what they print into the page instead.

use std::path::{Path, PathBuf};
use std::process::Command;

use concord_chaos::Cluster;

use crate::support::BINARY;

/// What stands before and after each number that differs from run to run.
const CHANGING: [(&str, &str); 6] = [
    (" in ", " ms"),
    (" in ", " s"),
    ("\"took_us\":", ""),
    ("\"tookUs\": \"", ""),
    ("version ", ""),
    ("\"version\":", ""),
];

/// With `…` for what differs from run to run.
fn steady(line: &str) -> String {
    let hide = |line: String, (before, after): (&str, &str)| {
        let mut parts = line.split(before);
        let start = parts.next().unwrap_or_default().to_owned();
        parts.fold(start, |hidden, part| {
            let rest = part.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
            let changes = part.starts_with(|c: char| c.is_ascii_digit()) && rest.starts_with(after);
            if changes { format!("{hidden}{before}…{rest}") } else { format!("{hidden}{before}{part}") }
        })
    };
    CHANGING.into_iter().fold(line.trim_end().to_owned(), hide) + "\n"
}

/// Runs a page's examples against a new node, with `programs` first on the path, and says how many there were.
async fn run_page(name: &str, programs: Option<PathBuf>) -> usize {
    let (root, cluster) = (Path::new(env!("CARGO_MANIFEST_DIR")), Cluster::start(BINARY, 1, &[]).await.unwrap());
    let page = std::fs::read_to_string(root.join(name)).unwrap();
    let inherited = std::env::var_os("PATH").unwrap_or_default();
    let path = std::env::join_paths(programs.into_iter().chain(std::env::split_paths(&inherited))).unwrap();
    let (mut actual, mut in_example, mut commands) = (String::new(), false, 0);
    for line in page.lines() {
        in_example &= line != "```";
        let command = line.strip_prefix("$ ").filter(|_| in_example);
        if command.is_some() || !in_example {
            actual += &format!("{line}\n");
        }
        in_example |= line == "```console";
        let Some(command) = command else { continue };
        let script = format!("concord() {{ \"$0\" \"$@\"; }}; {command} 2>&1");
        let output = Command::new("sh")
            .args(["-c", &script, BINARY])
            .env("CONCORD_ADDR", cluster.addresses())
            .env("PATH", &path)
            .env("no_proxy", cluster.host().to_string())
            .current_dir(root)
            .output();
        actual.extend(String::from_utf8(output.unwrap().stdout).unwrap().lines().map(steady));
        commands += 1;
    }
    if std::env::var_os("REWRITE_EXAMPLES").is_some() {
        std::fs::write(root.join(name), actual).unwrap();
        return commands;
    }
    actual.lines().zip(page.lines()).for_each(|(printed, shown)| assert_eq!(printed, shown));
    assert!(actual == page);
    assert_eq!(commands, page.lines().filter(|line| line.starts_with("$ ")).count(), "an example was not run");
    commands
}

#[tokio::test]
async fn the_examples_on_queries_print_what_the_page_shows() {
    assert!(run_page("docs/queries.md", None).await >= 15);
}

#[tokio::test]
async fn the_examples_of_curl_grpcurl_and_python_print_what_the_page_shows() {
    assert!(include_str!("../../docs/http.md").contains(include_str!("../../examples/python/search.py")));
    let Some(programs) = std::env::var_os("CONCORD_CLIENTS").filter(|folder| !folder.is_empty()) else {
        return eprintln!("skipped: CONCORD_CLIENTS names no folder with grpcurl and Python; `./dev test` sets it");
    };
    assert!(run_page("docs/http.md", Some(programs.into())).await >= 15);
}
