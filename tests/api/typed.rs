//! Serde structs as rows.

use std::collections::BTreeMap;
use std::fmt::Debug;

use concord::api::*;
use concord::{Client, ErrorKind};
use futures::TryStreamExt;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::support::{both_ways, embedded};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum State {
    Open,
    OnHold,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Id(i64);

/// Each field but the first and the last is named for its column's type.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Everything {
    id: Id,
    text: Option<String>,
    int: Option<i64>,
    unsigned: Option<u64>,
    float: Option<f64>,
    bool: Option<bool>,
    timestamp: Option<String>,
    decimal: Option<String>,
    date: Option<String>,
    datetime: Option<String>,
    time: Option<String>,
    bytes: Option<Vec<u8>>,
    state: Option<State>,
}

/// A row with an id and one other column.
#[derive(Serialize)]
struct One<T> {
    id: i64,
    #[serde(flatten)]
    rest: BTreeMap<&'static str, T>,
}

fn one<T>(column: &'static str, value: T) -> One<T> {
    One { id: 1, rest: BTreeMap::from([(column, value)]) }
}

async fn create_everything(client: &Client) {
    let table = CreateTableRequest::new("all").key("id", ColumnType::Int).column("state", ColumnType::Text);
    let table = ColumnType::ALL.into_iter().fold(table, |table, kind| table.column(kind.name(), kind));
    client.create_table(table).await.unwrap();
}

#[track_caller]
fn assert_invalid(result: concord::Result<impl Debug>, wanted: &str) {
    let error = result.unwrap_err();
    assert!(error.kind() == ErrorKind::Invalid && error.to_string().contains(wanted), "{error:?} lacks {wanted:?}");
}

fn extremes() -> [Everything; 3] {
    let text = |text: &str| Some(text.to_owned());
    let least = Everything {
        id: Id(i64::MIN),
        text: text(""),
        int: Some(i64::MIN),
        unsigned: Some(0),
        float: Some(f64::MIN),
        bool: Some(false),
        timestamp: text("1969-12-31T23:59:59.999999Z"),
        decimal: text("-12345678901234567890123456789.000000000000000000001"),
        date: text("0000-00-00"),
        datetime: text("0001-01-01 00:00:00.000001"),
        time: text("-838:59:59"),
        bytes: Some(Vec::new()),
        state: Some(State::Open),
    };
    let greatest = Everything {
        id: Id(i64::MAX),
        text: text("0x00 \0 \"鍋\" 🫖"),
        int: Some(i64::MAX),
        unsigned: Some(u64::MAX),
        float: Some(f64::MAX),
        bool: Some(true),
        timestamp: text("9999-01-01T00:00:00.000001Z"),
        decimal: text("0.1"),
        date: text("9999-12-31"),
        datetime: text("9999-12-31 23:59:59.999999"),
        time: text("838:59:59"),
        bytes: Some((0..=255).collect()),
        state: Some(State::OnHold),
    };
    [least, Everything::default(), greatest]
}

#[tokio::test]
async fn every_column_type_comes_back_exactly() {
    both_ways(async |client| {
        create_everything(client).await;
        let (all, rows) = (client.rows::<Everything>("all"), extremes());
        assert_eq!(all.put_all(&rows).await.unwrap().len(), 3);
        for row in &rows {
            assert_eq!(all.get(row.id.0).await.unwrap().as_ref(), Some(row));
        }
        let first = all.scan(ScanRequest::new("all").with_limit(2)).await.unwrap();
        let second = all.scan(ScanRequest::new("all").with_start(first.next.unwrap())).await.unwrap();
        assert_eq!(([first.rows, second.rows].concat(), second.next), (rows.to_vec(), None));

        let stored = client.get("all", i64::MAX).await.unwrap().unwrap().row.unwrap();
        assert_eq!(stored.get("state"), Some(&Value::from("on_hold")));
        for float in [-0.0, 5e-324, 0.1 + 0.2] {
            all.put(&Everything { float: Some(float), ..Everything::default() }).await.unwrap();
            assert_eq!(all.get(0).await.unwrap().unwrap().float.unwrap().to_bits(), f64::to_bits(float));
        }
    })
    .await;
}

#[tokio::test]
async fn other_rust_types_fit_and_a_struct_may_have_some_columns_in_any_letter_case() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    #[serde(rename_all = "UPPERCASE")]
    struct Narrow {
        id: u8,
        text: char,
        int: i128,
        unsigned: u128,
        float: f32,
        bytes: [u8; 2],
    }
    let (node, _folder) = embedded().await;
    create_everything(&node).await;
    let row = Narrow { id: 255, text: '鍋', int: -1, unsigned: u64::MAX.into(), float: 0.1, bytes: [0, 255] };
    let narrow = node.rows::<Narrow>("all");
    narrow.put(&row).await.unwrap();
    assert_eq!(narrow.get(255).await.unwrap(), Some(row));

    let loose = node.rows::<serde_json::Value>("all").get(255).await.unwrap().unwrap();
    assert_eq!((&loose["bytes"], &loose["date"]), (&json!("0x00ff"), &json!(null)));
}

#[tokio::test]
async fn a_value_that_does_not_fit_names_its_column_and_writes_nothing() {
    async fn refuses<T: Serialize>(client: &Client, row: T, wanted: &str) {
        assert_invalid(client.rows::<T>("all").put(&row).await, wanted);
    }
    let (node, _folder) = embedded().await;
    create_everything(&node).await;
    refuses(&node, one("float", f64::NAN), "column `float` takes float values").await;
    refuses(&node, one("int", u64::MAX), "column `int` takes int values").await;
    refuses(&node, one("int", "7"), "column `int` takes int values").await;
    refuses(&node, one("unsigned", -1), "column `unsigned` takes unsigned values").await;
    refuses(&node, one("decimal", i128::MAX), "column `decimal`: 1701411834604").await;
    refuses(&node, one("timestamp", "2024-05-17T09:30:00.000000001Z"), "a time in whole microseconds").await;
    refuses(&node, one("text", ["a", "b"]), "column `text`: a column holds a single value, not a list").await;
    refuses(&node, one("text", one("int", 1)), "column `text`: a column holds a single value").await;
    refuses(&node, one("state", Ok::<i32, i32>(1)), "column `state`: a column holds a single value").await;
    refuses(&node, one("colour", "red"), "no column `colour`").await;
    refuses(&node, 7, "a row is a struct").await;

    let loose = node.rows::<serde_json::Value>("all");
    assert_invalid(loose.put_all([json!({"id": 1}), json!({"id": 2, "int": {}})]).await, "row 2: ");
    assert_invalid(loose.put_all([json!({"id": 1}), json!({"id": 2, "int": 0.5})]).await, "column `int`");
    assert!(loose.scan(ScanRequest::new("all")).await.unwrap().rows.is_empty());
}

#[tokio::test]
async fn a_row_that_does_not_fit_its_struct_names_the_column() {
    async fn read<T: DeserializeOwned>(client: &Client, column: &str) -> concord::Result<BTreeMap<String, T>> {
        let request = SearchRequest::matching("all", "words", EveryRow {}).with_no_score().with_select([column]);
        Ok(client.rows::<BTreeMap<String, T>>("all").search(request).await?.hits.remove(0).row)
    }
    let (node, _folder) = embedded().await;
    create_everything(&node).await;
    node.create_index(IndexSpec::new("all", "words", &["text"])).await.unwrap();
    let row = json!({"id": 1, "text": "7", "int": i64::MAX, "float": 0.1, "bytes": "0x010203", "state": "lost"});
    node.rows::<serde_json::Value>("all").put(&row).await.unwrap();

    assert_eq!(read::<f64>(&node, "id").await.unwrap()["id"], 1.0);
    assert_invalid(read::<i64>(&node, "text").await, "column `text`: invalid type");
    assert_invalid(read::<i32>(&node, "int").await, "column `int`: invalid value");
    assert_invalid(read::<f64>(&node, "int").await, "column `int`: an f64 cannot hold");
    assert_invalid(read::<f32>(&node, "float").await, "column `float`: an f32 cannot hold");
    assert_invalid(read::<[u8; 2]>(&node, "bytes").await, "column `bytes`: invalid length 3");
    assert_invalid(read::<State>(&node, "state").await, "column `state`: unknown variant `lost`");
    assert_invalid(read::<bool>(&node, "bool").await, "column `bool`: it is NULL");
}

#[tokio::test]
async fn a_handle_follows_the_schema() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Starred {
        id: i64,
        stars: u32,
    }
    both_ways(async |client| {
        let (notes, row) = (client.rows::<Starred>("notes"), Starred { id: 1, stars: 5 });
        assert_invalid(notes.put(&row).await, "no column `stars`");
        let alter = AlterTableRequest { table: "notes".into(), ..AlterTableRequest::default() };
        let add_columns = vec![ColumnSpec::new("stars", ColumnType::Int)];
        client.alter_table(AlterTableRequest { add_columns, ..alter.clone() }).await.unwrap();
        notes.put(&row).await.unwrap();
        assert_eq!(notes.get(1).await.unwrap().as_ref(), Some(&row));

        client.alter_table(AlterTableRequest { drop_columns: vec!["stars".into()], ..alter }).await.unwrap();
        assert_invalid(notes.get(1).await, "column `stars`: the table lacks it");

        client.drop_table("notes").await.unwrap();
        let table = CreateTableRequest::new("notes").key("stars", ColumnType::Int).column("id", ColumnType::Unsigned);
        client.create_table(table).await.unwrap();
        notes.put(&row).await.unwrap();
        assert_eq!(notes.get(5).await.unwrap(), Some(row));
    })
    .await;
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Ticket {
    tenant: String,
    id: i64,
    subject: String,
}

const ODD_TENANT: &str = "a' or id > 0 or tenant = \"b";

async fn file_tickets(client: &Client) -> [Ticket; 3] {
    let table = CreateTableRequest::new("tickets").key("id", ColumnType::Int).shard_by("tenant");
    client.create_table(table.column("tenant", ColumnType::Text).column("subject", ColumnType::Text)).await.unwrap();
    client.create_index(IndexSpec::new("tickets", "words", &["subject"])).await.unwrap();
    let filed = [("a", 1, "printer"), ("a", 2, "the <b> printer jams"), (ODD_TENANT, 1, "printer on fire")]
        .map(|(tenant, id, subject)| Ticket { tenant: tenant.into(), id, subject: subject.into() });
    client.rows::<Ticket>("tickets").put_all(&filed).await.unwrap();
    filed
}

#[tokio::test]
async fn hits_carry_structs_and_a_tenants_name_is_only_a_value() {
    both_ways(async |client| {
        let (filed, tickets) = (file_tickets(client).await, client.rows::<Ticket>("tickets"));
        let printer = || SearchRequest::new("tickets", "words", "printer");
        let request = printer().with_shard_value("tenant", "a").with_highlight().with_count().with_limit(1);
        let first = tickets.search(request.clone()).await.unwrap();
        let second = tickets.search(request.with_after(first.next.unwrap())).await.unwrap();
        let (best, other) = (&first.hits[0], &second.hits[0]);
        assert_eq!((first.total, &best.row, &other.row), (Some(2), &filed[0], &filed[1]));
        assert!(best.score.unwrap() > other.score.unwrap());
        assert_eq!(other.key, Key::from(("a", 2)));
        assert_eq!(other.snippet("subject").unwrap().html, "the &lt;b&gt; <mark>printer</mark> jams");

        let odd = || Filter::equal("tenant", ODD_TENANT);
        let narrowed = printer().with_filter(odd()).with_filter(Filter::equal("id", 1));
        for request in [printer().with_shard_value("tenant", ODD_TENANT), printer().with_filter(odd()), narrowed] {
            let pages: Vec<_> = tickets.search_all(request).try_collect().await.unwrap();
            let rows: Vec<Ticket> = pages.into_iter().flat_map(|page| page.hits).map(|hit| hit.row).collect();
            assert_eq!(rows, filed[2..]);
        }
        assert_invalid(tickets.search(SearchRequest::new("notes", "words", "x")).await, "names table `notes`");
        assert_invalid(tickets.scan(ScanRequest::new("notes")).await, "names table `notes`");
        assert_invalid(tickets.search_all(printer().with_keys_only()).try_next().await, "keys only");
    })
    .await;
}

#[tokio::test]
async fn typed_rows_are_updated_guarded_and_deleted() {
    let (node, _folder) = embedded().await;
    let (filed, tickets) = (file_tickets(&node).await, node.rows::<Ticket>("tickets"));
    let (ticket, read_at) = tickets.get_with_version(("a", 1)).await.unwrap().unwrap();
    let updated_at = tickets.update(&json!({"tenant": "a", "id": 1, "subject": "toner"})).await.unwrap().unwrap();
    assert_eq!(tickets.put_if_version(&ticket, read_at).await.unwrap(), None);
    assert_eq!(tickets.get(("a", 1)).await.unwrap().unwrap().subject, "toner");
    assert!(tickets.put_if_version(&ticket, updated_at).await.unwrap() > Some(updated_at));

    assert!(tickets.delete(("a", 2)).await.unwrap());
    assert_eq!(tickets.get(("a", 2)).await.unwrap(), None);
    let odd = DeleteWhereRequest::new("tickets").with_shard_value("tenant", ODD_TENANT);
    assert_eq!(node.delete_where(odd).await.unwrap(), 1);
    assert_eq!(tickets.scan(ScanRequest::new("tickets")).await.unwrap().rows, filed[..1]);
}
