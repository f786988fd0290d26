//! Runs the `console` examples of the manual in order, and compares what they print.
//!
//! `REWRITE_EXAMPLES=1` puts what they print into the page instead.

use std::path::Path;
use std::process::Command;

use concord_chaos::Cluster;

use crate::support::BINARY;

/// With `…` for what differs from run to run.
fn steady(line: &str) -> String {
    let hide = |line: &str, before: &str, after: &str| match line.rsplit_once(before) {
        Some((start, rest)) if rest.starts_with(|c: char| c.is_ascii_digit()) => {
            let end = rest.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
            if end.starts_with(after) { format!("{start}{before}…{end}") } else { line.to_owned() }
        }
        _ => line.to_owned(),
    };
    let changing = [(" in ", " ms"), (" in ", " s"), ("\"took_us\":", ""), ("version ", "")];
    changing.into_iter().fold(line.trim_end().to_owned(), |line, (before, after)| hide(&line, before, after)) + "\n"
}

#[tokio::test]
async fn the_examples_on_queries_print_what_the_page_shows() {
    let (root, cluster) = (Path::new(env!("CARGO_MANIFEST_DIR")), Cluster::start(BINARY, 1, &[]).await.unwrap());
    let page = std::fs::read_to_string(root.join("docs/queries.md")).unwrap();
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
            .current_dir(root)
            .output();
        actual.extend(String::from_utf8(output.unwrap().stdout).unwrap().lines().map(steady));
        commands += 1;
    }
    if std::env::var_os("REWRITE_EXAMPLES").is_some() {
        return std::fs::write(root.join("docs/queries.md"), actual).unwrap();
    }
    actual.lines().zip(page.lines()).for_each(|(printed, shown)| assert_eq!(printed, shown));
    assert!(actual == page && commands >= 15);
    assert_eq!(commands, page.lines().filter(|line| line.starts_with("$ ")).count(), "an example was not run");
}
