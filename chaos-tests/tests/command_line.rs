//! The `concord` command, with good input and bad.

use std::io::Write;
use std::process::{Command, Stdio};

use concord_chaos::Cluster;
use serde_json::{Value as Json, json};

use crate::support::BINARY;

async fn shop(nodes: usize) -> Cluster {
    let cluster = Cluster::start(BINARY, nodes, &[]).await.unwrap();
    let columns = "title:text,body:text,year:int,price:float,new:bool,seen:timestamp";
    cluster.run(&["table", "create", "wiki", "--key", "id:int", "--columns", columns]).unwrap();
    cluster.run(&["index", "create", "wiki", "content", "--columns", "title,body"]).unwrap();
    cluster
}

fn with_input(mut command: Command, input: &[u8]) -> (bool, String, String) {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    drop(child.stdin.take().unwrap().write_all(input));
    let output = child.wait_with_output().unwrap();
    (output.status.success(), String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap())
}

fn keys(found: &Json) -> Vec<i64> {
    found["hits"].as_array().unwrap().iter().map(|hit| hit["key"].as_i64().unwrap()).collect()
}

#[test]
fn the_demo_runs() {
    let (succeeded, printed, errors) = with_input(
        {
            let mut demo = Command::new(BINARY);
            demo.arg("demo");
            demo
        },
        b"",
    );
    assert!(
        succeeded && printed.matches("Copper kettle").count() == 3 && printed.contains("Samovar"),
        "{printed}{errors}"
    );
}

#[tokio::test]
async fn the_commands_print_the_json_that_scripts_rely_on() {
    let cluster = shop(1).await;
    let json = |arguments: &[&str]| cluster.run_json(arguments).unwrap();
    let sample = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/kitchen.jsonl");
    assert_eq!(json(&["load", "wiki", sample]), json!({ "rows": 24 }));
    let row = json!({ "id": -7, "title": "Tin kettle", "body": null, "year": 1999, "price": 2.5, "new": false, "seen": "2024-05-17T09:30:00Z" });
    let version =
        json(&["put", "wiki", &row.to_string().replace("09:30:00Z", "11:30:00+02:00")])["version"].to_string();
    assert_eq!(json(&["get", "wiki", "-7"]), row);
    assert!(
        cluster.run(&["put", "wiki", r#"{"id":-7}"#, "--if-version", "0"]).unwrap_err().to_string().contains(&version)
    );

    let found = json(&["search", "wiki", "content", "tin kettle", "--mode", "all", "--count"]);
    assert!(
        found["hits"][0]["row"] == row
            && found["hits"][0]["score"].is_f64()
            && found["took_us"].is_u64()
            && found["total"] == 2,
        "{found}"
    );
    assert_eq!(json(&["search", "wiki", "content", "kettle"]).get("total"), None);
    assert_eq!(
        keys(&json(&["search", "wiki", "content", "-kettle", "--no-score", "--limit", "3", "--read", "local"])),
        [-7, 1, 2]
    );
    assert_eq!(keys(&json(&["search", "wiki", "content", "steel", "--columns", "title^2"])), [2]);
    let (_, batch, _) =
        with_input(cluster.command(&["search", "wiki", "content", "--batch", "-"]), b"wok\r\n\n???\nwalnut");
    assert_eq!(
        batch.lines().map(|line| keys(&serde_json::from_str(line).unwrap())).collect::<Vec<_>>(),
        [vec![7], vec![], vec![], vec![13]]
    );

    assert_eq!(json(&["delete", "wiki", "-7", "8", "999"]), json!({ "deleted": 2 }));
    assert_eq!(cluster.command(&["get", "wiki", "8", "--json"]).output().unwrap().status.code(), Some(1));
    assert_eq!(cluster.run(&["scan", "wiki", "--from", "7", "--to", "10", "--json"]).unwrap().lines().count(), 2);
    cluster.run(&["compact", "wiki"]).unwrap();
    let index = json(&["index", "alter", "wiki", "content", "--columns", "body,title"]);
    let fixed = ["columns", "parser", "layout", "state"].map(|member| index[member].clone());
    assert_eq!(fixed, [json!(["body", "title"]), json!("standard"), json!("ColIdString"), json!("ready")]);
    assert_eq!(
        (&index["shards"][0]["tracked"]["col_ids"], &index["shards"][0]["levels"][1]["documents"]),
        (&json!([3, 2]), &json!(23))
    );

    cluster.run(&["shard", "split", "wiki", "12"]).unwrap();
    let shards = json(&["shard", "list"]);
    let fixed = ["id", "tables", "leader", "replicas", "start"].map(|member| shards[1][member].clone());
    assert_eq!(fixed, [json!(3), json!(["wiki"]), json!(1), json!([1]), json!({ "table": "wiki", "key": 12 })]);
    cluster.run(&["shard", "merge", "2", "3"]).unwrap();
    assert_eq!(
        json(&["cluster", "verify"]),
        json!({ "ok": true, "shards": 1, "replicas": 1, "rows": 23, "problems": [] })
    );
}

#[tokio::test]
async fn bad_input_gets_a_clear_error_changes_nothing_and_harms_no_node() {
    let mut cluster = shop(3).await;
    cluster.run(&["put", "wiki", r#"{"id":1,"title":"kettle"}"#]).unwrap();
    let state = |cluster: &Cluster| {
        [&["scan", "wiki"][..], &["table", "list"]]
            .map(|command| cluster.run(&[command, &["--json"]].concat()).unwrap())
    };
    let (before, long_query) = (state(&cluster), (0..2000).map(|word| format!("w{word} ")).collect::<String>());
    let cases: &[(&[&str], &str)] = &[
        (&["put", "wikki", r#"{"id":1}"#], "there is no table `wikki`"),
        (&["put", "wiki", r#"{"id":1,"titel":"x"}"#], "has no column `titel`; it has `id`, `title`"),
        (&["put", "wiki", r#"{"id":1,"year":"1999"}"#], r#"column `year` takes int values, not the text "1999""#),
        (&["put", "wiki", r#"{"id":1,"year":19.5}"#], "takes int values, not the number 19.5"),
        (&["put", "wiki", r#"{"id":9223372036854775808}"#], "takes int values"),
        (&["put", "wiki", r#"{"id":1,"title":["a"]}"#], "column `title` holds an array"),
        (&["put", "wiki", r#"{"id":1,"seen":"01/02/2024"}"#], "a time with its UTC offset"),
        (&["put", "wiki", r#"{"id":1,"title":"a","Title":"b"}"#], "column `title` is given twice"),
        (&["put", "wiki", r#"{"title":"x"}"#], "key column `id` is missing"),
        (&["put", "wiki", r#"{"id":1"#], "not valid JSON"),
        (&["delete", "wiki", "1", "one"], "row 2 of the batch: column `id` takes int values"),
        (&["search", "wiki", "contents", "x"], "has no index `contents`; it has `content`"),
        (&["search", "wiki", "content", "x", "--limit", "4294967295"], "the limit is 10000"),
        (&["search", "wiki", "content", "x", "--columns", "year"], "column `year` is not in index `content`"),
        (&["search", "wiki", "content", "x", "--columns", "title^NaN"], "weight must be from"),
        (&["search", "wiki", "content", "x", "--within", "year=1"], "the leading sharding columns"),
        (&["search", "wiki", "content", &long_query], "2000 different words"),
        (&["table", "create", "wiki", "--key", "id:int"], "already exists"),
        (&["table", "create", "a b", "--key", "id:int"], "cannot name a table"),
        (&["table", "create", "other", "--key", "id:float"], "a key column must be int or text"),
        (&["table", "create", "other", "--key", "id:uuid"], "the types are text, int"),
        (&["table", "alter", "wiki", "--add", "extra:int", "--drop", "title"], "is in index `content`"),
        (&["index", "create", "wiki", "other", "--columns", "title,year"], "must be text, and `year` is int"),
        (&["index", "create", "wiki", "other", "--columns", "title,title"], "listed twice"),
        (&["index", "alter", "wiki", "content", "--parser", "klingon"], "there is no parser `klingon`"),
        (&["load", "wiki", "absent.jsonl"], "cannot read absent.jsonl"),
        (&["shard", "merge", "2", "2"], "not the right neighbour"),
        (&["shard", "move", "2", "1", "9"], "there is no node 9"),
        (&["shard", "move", "7", "1", "2"], "there is no shard 7"),
        (&["cluster", "set", "--replicas", "0"], "must be from 1 to 9"),
        (&["table", "list", "--addr", "localhost"], "write HOST:PORT"),
    ];
    for (arguments, expected) in cases {
        let error = cluster.run(arguments).expect_err(expected).to_string();
        assert!(error.contains(expected), "{arguments:?} gave {error}");
    }
    let oversized = format!("{{\"id\":1,\"body\":\"{}\"}}", "x".repeat(9 << 20));
    let (_, _, error) = with_input(cluster.command(&["load", "wiki", "-"]), oversized.as_bytes());
    assert!(error.contains("line 1: the row is 9437") && error.contains("the limit is 8388608"), "{error}");

    assert_eq!(state(&cluster), before);
    assert_eq!(
        cluster.run_json(&["search", "wiki", "content", "kettle", "--limit", "0", "--count"]).unwrap()["total"],
        1
    );
    assert!(cluster.nodes.iter_mut().all(|node| node.is_running() && !node.log().contains("panicked")));
}

#[tokio::test]
async fn a_load_stops_at_a_bad_row_and_says_where_and_how_many_went_in() {
    let cluster = shop(1).await;
    std::fs::write(
        cluster.folder().join("first.jsonl"),
        "\u{feff}{\"ID\":1,\"title\":\"a\"}\r\n\r\n  {\"id\":2.0}  \r\n{\"id\":1,\"title\":\"b\"}",
    )
    .unwrap();
    std::fs::write(cluster.folder().join("second.jsonl"), "{\"id\":3}\n\n{\"id\":\"four\"}\n{\"id\":5}\n").unwrap();
    let error = cluster.run(&["load", "wiki", "first.jsonl", "second.jsonl"]).unwrap_err().to_string();
    assert_eq!(
        error,
        "error: second.jsonl, line 3: column `id` takes int values, not the text \"four\" (4 rows before that went in)\n"
    );
    assert_eq!(cluster.run(&["scan", "wiki", "--json"]).unwrap().lines().count(), 3);
    assert_eq!(cluster.run_json(&["get", "wiki", "1"]).unwrap()["title"], "b");

    let (succeeded, _, error) = with_input(cluster.command(&["load", "wiki", "-"]), b"id,year\n1,a");
    assert!(!succeeded && error.contains("standard input, line 2: column `year`"), "{error}");
}

#[tokio::test]
async fn one_command_makes_a_table_from_a_file_and_an_export_loads_again() {
    let cluster = Cluster::start(BINARY, 1, &[]).await.unwrap();
    let sample = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/kitchen.jsonl");
    assert!(cluster.run(&["load", "first", sample]).unwrap_err().to_string().contains("Add --create"));
    assert!(cluster.run(&["load", "first", sample, "--create", "--parser", "klingon"]).is_err());
    assert!(cluster.run(&["load", "first", sample, "--create"]).unwrap().contains("concord search first content"));
    let rows = cluster.run(&["export", "first"]).unwrap();
    for (table, file) in [("a", "rows.csv.gz"), ("b", "rows.tsv.zst"), ("c", "rows.json.xz"), ("d", "rows")] {
        assert_eq!(cluster.run_json(&["export", "first", file]).unwrap(), json!({ "rows": 24 }));
        assert!(cluster.run(&["export", "first", file]).unwrap_err().to_string().contains("--force"));
        assert_eq!(cluster.run_json(&["load", table, file, "--create"]).unwrap()["created"]["index"], "content");
        assert_eq!(cluster.run(&["export", table]).unwrap(), rows);
    }
}

#[tokio::test]
async fn of_equal_keys_in_a_load_the_last_wins() {
    let cluster = shop(3).await;
    let rows: String = (0..12_000)
        .map(|line| format!("{{\"id\":{},\"year\":{line},\"body\":\"{}\"}}\n", line % 7, "x ".repeat(400)))
        .collect();
    assert!(with_input(cluster.command(&["load", "wiki", "-"]), rows.as_bytes()).0);
    assert_eq!(cluster.run_json(&["get", "wiki", "1"]).unwrap()["year"], 11_999);
}

#[tokio::test]
async fn row_text_reaches_the_terminal_as_text() {
    let cluster = shop(1).await;
    cluster.run(&["put", "wiki", r#"{"id":1,"title":"kettle \u001b[2J\nlid"}"#]).unwrap();
    for command in [&["get", "wiki", "1"][..], &["search", "wiki", "content", "kettle"], &["scan", "wiki"]] {
        assert!(cluster.run(command).unwrap().contains(r"kettle \u{1b}[2J lid"));
    }
}
