//! Loading files as people save them, making tables from them, and exporting.

use std::io::{Cursor, Write};

use concord::api::*;
use concord::{Client, Format, NewTable, ReadOptions, Source};
use serde_json::{Value as Json, json};

use crate::support::*;

const TYPED: [(&str, ColumnType); 5] = [
    ("unit_name", ColumnType::Text),
    ("year", ColumnType::Int),
    ("price", ColumnType::Float),
    ("new", ColumnType::Bool),
    ("seen", ColumnType::Timestamp),
];
const HEADER: &str = "id,unit_name,year,price,new,seen\n";
const CLEAN: &str = "id,unit_name,year,price,new,seen\n1,\"Crème, \"\"fine\"\"\",1999,1234.5,true,2024-05-17\n2,,,,,\n";

fn source(bytes: impl Into<Vec<u8>>, options: &str) -> Source {
    #[derive(clap::Parser)]
    struct Flags {
        #[command(flatten)]
        options: ReadOptions,
    }
    let flags: Flags = clap::Parser::parse_from([""].into_iter().chain(options.split_whitespace()));
    Source::stream("input", Cursor::new(bytes.into())).with_options(flags.options)
}

async fn create(client: &Client, name: &str) {
    let table = CreateTableRequest::new(name).key("id", ColumnType::Int);
    client.create_table(TYPED.into_iter().fold(table, |table, (name, kind)| table.column(name, kind))).await.unwrap();
}

/// What the table `things` holds after loading only this.
async fn loaded(client: &Client, bytes: impl Into<Vec<u8>>, options: &str) -> Result<Json, String> {
    let everything = DeleteWhereRequest { table: "things".into(), filter: Some(Filter::and([])), within: vec![] };
    client.delete_where(everything).await.unwrap();
    client.load("things", vec![source(bytes, options)], |_| {}).await.map_err(|error| error.to_string())?;
    Ok(all_rows(client, "things").await.iter().map(concord::json::from_row).collect())
}

fn gzip(text: &str) -> Vec<u8> {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    packer.write_all(text.as_bytes()).and_then(|()| packer.finish()).unwrap()
}

#[tokio::test]
async fn a_file_as_people_save_it_gives_the_rows_of_a_clean_one() {
    let (node, _folder) = embedded().await;
    create(&node, "things").await;
    let expected = json!([
        { "id": 1, "unit_name": "Crème, \"fine\"", "year": 1999, "price": 1234.5, "new": true, "seen": "2024-05-17T00:00:00Z" },
        { "id": 2, "unit_name": null, "year": null, "price": null, "new": null, "seen": null },
    ]);
    let (name, with) = (r#""Crème, ""fine""""#, |from: &str, to: &str| CLEAN.replace(from, to).into_bytes());
    let tabs = format!("{}1\t{name}\t1999\t1234.5\ttrue\t2024-05-17\r\n2\t\t\t\t\t", HEADER.replace(',', "\t"));
    let variants: Vec<(Vec<u8>, &str)> = vec![
        (CLEAN.into(), ""),
        (with("\n", "\r\n"), ""),
        (with("\n", "\r"), ""),
        (with("\n", ",\n\n,,,,,,\n  \n"), ""),
        (with("id,unit_name", "\u{feff}\"ID\", Unit Name "), ""),
        (with("id,", "Stock, \"new\" things\nExported:,2024,,,,\n\nid,"), ""),
        (with("\n2,", &format!("\n{HEADER}2,")), ""),
        (with("1999,1234.5,true,2024-05-17", " 1999.0 ,\"1,234.50\",TRUE,5/17/2024"), ""),
        (with("true,2024-05-17", "Yes,\"May 17, 2024\""), ""),
        (with("2024-05-17", "2024-05-17 02:00"), "--time-zone Europe/Paris"),
        (with("2024-05-17", "2024-05-17 00:00:00 UTC"), ""),
        (with("2024-05-17", "17/5/24"), "--date-format %d/%m/%y"),
        (with("2,,,,,", r"2,\N,\N,\N,\N,\N"), r"--null \N"),
        (with("\n", ",other\n"), "--skip-columns Other"),
        (format!("sep=;\n{}1;{name};1 999;1.234,5;1;17.05.2024\n2;;;;;\n", HEADER.replace(',', ";")).into(), ""),
        (format!("{}1;{name};1.999;1234,5;1;17.05.2024\n2;;;;;\n", HEADER.replace(',', ";")).into(), "--decimal-comma"),
        (format!("{}1, {name}, 1999, 1234.5, true, 2024-05-17\n2, , , , ,\n", HEADER.replace(',', ", ")).into(), ""),
        (tabs.replace(name, "Crème, \"fine\"").into(), ""),
        (format!("\u{feff}{tabs}").encode_utf16().flat_map(u16::to_le_bytes).collect(), ""),
        (CLEAN.chars().map(|c| c as u8).collect(), "--encoding windows-1252"),
        ([gzip(&CLEAN[..40]), gzip(&CLEAN[40..])].concat(), ""),
        (zstd::encode_all(expected.to_string().as_bytes(), 0).unwrap(), ""),
        (format!("\u{feff}{expected:#}\n").into(), ""),
        (format!("{:#}\r\n\r\n{{\"id\":\"2\",\"year\":\"\",\"tags\":[1]}}", expected[0]).into(), "--skip-columns tags"),
    ];
    for (bytes, options) in variants {
        assert_eq!(
            loaded(&node, bytes.clone(), options).await.as_ref(),
            Ok(&expected),
            "{}",
            String::from_utf8_lossy(&bytes)
        );
    }
    for empty in ["", "\n", "[]", HEADER] {
        assert_eq!(loaded(&node, empty, "").await, Ok(json!([])));
    }
}

#[tokio::test]
async fn null_is_not_empty_text_and_a_quoted_line_break_is_text() {
    let (node, _folder) = embedded().await;
    create(&node, "things").await;
    let names = async |text: &str, options| -> Json {
        loaded(&node, text, options)
            .await
            .unwrap()
            .as_array()
            .unwrap()
            .iter()
            .map(|row| row["unit_name"].clone())
            .collect()
    };
    assert_eq!(names("id,unit_name\n1,\n2,\"\"\n3,NULL\n4,3\" nail", "").await, json!([null, "", "NULL", "3\" nail"]));
    assert_eq!(names("id,unit_name\n1,\\N\n2,\n3,\"\\N\"", "--null \\N").await, json!([null, "", "\\N"]));
    assert_eq!(names("\u{feff}\"id\",\"unit_name\"\n1,\"tin\ncup\"\n", "").await, json!(["tin\ncup"]));
    assert_eq!(names("id\tunit_name\n1\t\"Tin\" cup\n2\t'=x", "--no-quotes").await, json!(["\"Tin\" cup", "'=x"]));
}

#[tokio::test]
async fn nothing_is_guessed_or_clamped() {
    let (node, _folder) = embedded().await;
    create(&node, "things").await;
    let one = |column: &str, value: &str| format!("id,{column}\n1,{value}\n").into_bytes();
    let cases: Vec<(Vec<u8>, &str)> = vec![
        (
            one("seen", "01/02/2024"),
            "line 2: column `seen` has \"01/02/2024\", which may have the day or the month first",
        ),
        (one("seen", "17/05/24"), "a time with its UTC offset"),
        (one("seen", "2024-02-30"), "a time with its UTC offset"),
        (one("seen", "2024-05-17 09:30"), "--time-zone"),
        (one("price", "\"1,234\""), "--decimal-point or --decimal-comma"),
        (one("price", "1e999"), "takes float values"),
        (one("price", "1e-999"), "takes float values"),
        (one("price", "NaN"), "--null"),
        (one("price", "9007199254740993"), "takes float values"),
        (one("year", "9223372036854775808"), "takes int values"),
        (one("year", "1.23E+17"), "takes int values"),
        (one("year", "1.000"), "takes int values"),
        (one("year", "19.5"), "takes int values"),
        (one("new", "2"), "takes bool values"),
        (one("colour", "red"), "no column `colour`"),
        (one("unit_name", "pot, lid"), "line 2: the header has 2 columns, and this row has 3"),
        (one("unit_name", "\"a\nb\"\n\n2"), "line 5: the header has 2 columns, and this row has 1"),
        (one("unit_name", "\"open\n2,swallowed"), "line 2: a field starts with a quote"),
        (one("unit_name", "\"Tin\" cup"), "--no-quotes"),
        (b"id,unit_name\n1,cr\xe8me".into(), "line 2: the text is not UTF-8"),
        (b"{\"id\":1,\"unit_name\":\"cr\xe8me\"}".into(), "line 1: the text is not UTF-8"),
        (b"1,kettle\n2,pot".into(), "has no header with `id`"),
        (b"[{\"id\":1},\n{\"id\":2}".into(), "the input ends inside the array"),
        (b"[{\"id\":1},\n[2]]".into(), "line 2: invalid type: sequence, expected one JSON object"),
        (b"{\"id\":1}\n{\"id\":2\n{\"id\":3}".into(), "line 2: not valid JSON"),
        (b"{\"id\":1,\"year\":[1]}".into(), "--skip-columns"),
        (gzip(CLEAN)[..30].into(), "cannot be read"),
        (b"PK\x03\x04".into(), "save it as CSV"),
    ];
    for (bytes, expected) in cases {
        let error = loaded(&node, bytes, "").await.expect_err(expected);
        assert!(error.contains(expected), "{expected}: {error}");
    }
}

#[tokio::test]
async fn a_table_is_made_from_a_file_with_types_that_lose_nothing() {
    let (node, _folder) = embedded().await;
    let make = async |text: &str, key: &[&str]| {
        let new = NewTable { key: key.iter().map(|name| name.to_string()).collect(), ..NewTable::default() };
        let (schema, sources) =
            node.create_table_for("made", vec![source(text, "")], new).await.map_err(|error| error.to_string())?;
        let rows = node.load("made", sources, |_| {}).await.unwrap();
        assert_eq!(all_rows(&node, "made").await.len() as u64, rows);
        assert_eq!(keys_of(&node, "kettle").await, 1);
        node.drop_table("made").await.unwrap();
        let columns = schema.columns.iter().map(|column| format!("{}:{}", column.name, column.r#type().name()));
        Ok::<_, String>(columns.collect::<Vec<_>>().join(" "))
    };
    async fn keys_of(client: &Client, word: &str) -> usize {
        client.search(SearchRequest::new("made", "content", word)).await.unwrap().hits.len()
    }
    let csv = "Stock list;;;\n\nID;Item name;Price (€);zip;ok;seen;when;serial\n\
               1;kettle;2,5;01234;true;2024-05-17;01/02/2024;123456789012345678901\n2;pot;3;98765;;17.05.2024;;1\n";
    let cases = [
        (csv, &[][..], "ID:int Item_name:text Price:float zip:text ok:bool seen:timestamp when:text serial:text"),
        ("id,name\n1,kettle\n1,pot", &[], "row_number:int id:int name:text"),
        ("id,name,n\n1.0,kettle,1.0\n2.0,pot,2.0", &[], "id:int name:text n:float"),
        ("name\nkettle\npot", &[], "row_number:int name:text"),
        ("sku,name\n007,kettle", &["SKU"], "sku:text name:text"),
        (
            r#"[{"id":"a","n":1,"code":"7"},{"id":"b","n":1.5,"name":"kettle","code":8,"no":null}]"#,
            &[],
            "id:text n:float code:text name:text no:text",
        ),
    ];
    for (text, key, columns) in cases {
        assert_eq!(make(text, key).await.as_deref(), Ok(columns));
    }
    let refusals = [
        ("1,kettle\n2,pot", &[][..], "looks like a row"),
        ("id,name\n1,a\n2,b\n3,c,d", &[], "line 4"),
        ("id,name,Name\n1,a,b", &[], "given twice"),
        ("id,name\n1,a", &["sku"], "no column `sku`"),
        ("{\"a\":true}\n{\"a\":2}", &[], "line 2: column `a` has values of several types"),
    ];
    for (text, key, expected) in refusals {
        let error = make(text, key).await.unwrap_err();
        assert!(error.contains(expected) && node.table("made").await.is_err(), "{error}");
    }
}

#[tokio::test]
async fn loading_an_export_gives_the_same_table_and_no_text_is_a_formula() {
    let (node, _folder) = embedded().await;
    create(&node, "first").await;
    let long = "é,\"\n".repeat(100_000);
    let texts = [
        "",
        " ",
        "=1+1",
        "'=1+1",
        "''@x",
        "-",
        "\t",
        "\r\n",
        "'",
        "\"",
        "a,b\tc;d",
        "\\N",
        "unit_name",
        "\u{feff}\0",
        &long,
    ];
    let floats = [0.1, -0.0, 1e21, 1.234, 5e-324, f64::MAX, 9007199254740994.0];
    let row = |number: usize| {
        let row = Row::new().with("id", number as i64 - 3).with("unit_name", texts.get(number).copied());
        let seen =
            [0, -1, 1_715_938_200_000_001, -70_000_000_000_000_000].get(number).map(|&time| Value::timestamp(time));
        let row =
            row.with("year", [i64::MIN, i64::MAX, 0].get(number).copied()).with("price", floats.get(number).copied());
        Mutation::put(row.with("new", [true, false].get(number).copied()).with("seen", seen))
    };
    node.write("first", (0..=texts.len()).map(row).collect()).await.unwrap();
    for format in [Format::Jsonl, Format::Json, Format::Csv, Format::Tsv] {
        let scan = ScanRequest { table: "first".into(), limit: Some(4), ..Default::default() };
        let (bytes, rows) = node.export(scan, format, Vec::new(), |_| {}).await.unwrap();
        if format == Format::Csv {
            assert!(String::from_utf8_lossy(&bytes).contains("\n-1,\"'=1+1\",0,"));
        }
        create(&node, "second").await;
        assert_eq!(node.load("second", vec![source(bytes, "")], |_| {}).await.unwrap(), rows);
        assert!(
            format!("{:?}", all_rows(&node, "second").await) == format!("{:?}", all_rows(&node, "first").await),
            "{format:?}"
        );
        node.drop_table("second").await.unwrap();
    }
}
