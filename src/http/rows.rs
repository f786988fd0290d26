//! The routes for rows. Rows go between JSON and their messages directly, with no reflection.

use std::fmt;

use concord_codec::json::{Plain, from_key};
use concord_proto::v1::rows_server::Rows;
use concord_proto::v1::{Mutation, Row, StoredRow, WriteOutcome, WriteRequest, WriteResult};
use serde::de::value::MapAccessDeserializer;
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::call::Call;
use super::fields::{check_length, read_json};
use super::reply::{self, Failure, Reply};
use super::routes::MUTATION;
use crate::{Error, ErrorKind};

/// The members of a `Mutation` that a URL may give.
pub(super) const CONDITIONS: [&str; 2] = ["if_version", "source_version"];

#[derive(Serialize)]
struct Stored<'r> {
    key: Option<Json>,
    row: Option<Plain<&'r Row>>,
    version: u64,
}

impl<'r> From<&'r StoredRow> for Stored<'r> {
    fn from(StoredRow { key, row, version }: &'r StoredRow) -> Self {
        Self { key: key.as_ref().map(from_key), row: row.as_ref().map(Plain), version: *version }
    }
}

#[derive(Serialize)]
struct Page<'r> {
    rows: Vec<Stored<'r>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    next: Option<Json>,
}

#[derive(Serialize)]
struct Written {
    results: Vec<Outcome>,
}

#[derive(Serialize)]
struct Outcome {
    outcome: &'static str,
    version: u64,
}

fn written(results: &[WriteResult]) -> Reply {
    let outcome = |result: &WriteResult| Outcome { outcome: result.outcome().as_str_name(), version: result.version };
    reply::json(&Written { results: results.iter().map(outcome).collect() })
}

fn no_row(call: &Call) -> Failure {
    Error::new(ErrorKind::NotFound, format!("table `{}` has no row with this key", call.table_name())).into()
}

pub(super) async fn get(call: Call) -> Reply {
    let request = call.read().await?;
    let found = Rows::get(&call.service, request).await?.into_inner().found.ok_or_else(|| no_row(&call))?;
    reply::json(&Stored::from(&found))
}

pub(super) async fn scan(call: Call) -> Reply {
    let request = call.read().await?;
    let page = Rows::scan(&call.service, request).await?.into_inner();
    reply::json(&Page { rows: page.rows.iter().map(Stored::from).collect(), next: page.next.as_ref().map(from_key) })
}

pub(super) async fn write(call: Call) -> Reply {
    let request = call.read().await?;
    written(&Rows::write(&call.service, request).await?.into_inner().results)
}

/// Puts or updates the body's row, or its array of rows.
pub(super) async fn change(mut call: Call, action: fn(Row) -> Mutation) -> Reply {
    let condition = mutation_in_url(&call).await?.condition;
    let (rows, is_array) = read_json(&std::mem::take(&mut call.body), OneOrMany)?;
    let results = apply(&call, rows.into_iter().map(|row| Mutation { condition, ..action(row) }).collect()).await?;
    if !is_array {
        check_condition(&results)?;
        if results.iter().any(|result| result.outcome() == WriteOutcome::Absent) {
            return Err(no_row(&call));
        }
    }
    written(&results)
}

pub(super) async fn delete(call: Call) -> Reply {
    let mutation = mutation_in_url(&call).await?;
    let results = apply(&call, vec![mutation]).await?;
    check_condition(&results)?;
    written(&results)
}

/// The condition and, if the path has a key, the deletion of that.
async fn mutation_in_url(call: &Call) -> Result<Mutation, Failure> {
    let mut parameters = Vec::new();
    // The first is the table.
    for (name, text) in call.parameters.iter().skip(1) {
        let member = match name.as_str() {
            "key" if call.body.is_empty() => "delete",
            condition if CONDITIONS.contains(&condition) => condition,
            _ => {
                let known = CONDITIONS.join(", ");
                return Err(Failure::invalid(format!("there is no parameter `{name:.80}`; there are {known}")));
            }
        };
        parameters.push((member.to_owned(), text.clone()));
    }
    call.fields_of(MUTATION.clone(), &parameters).await?.finish()
}

async fn apply(call: &Call, mutations: Vec<Mutation>) -> Result<Vec<WriteResult>, Failure> {
    let request = call.request(WriteRequest { table: call.table_name().to_owned(), mutations });
    Ok(Rows::write(&call.service, request).await?.into_inner().results)
}

/// For one row the status says whether it was changed, so that no client can overlook it.
fn check_condition(results: &[WriteResult]) -> crate::Result<()> {
    match results.iter().find(|result| result.outcome() == WriteOutcome::ConditionFailed).map(|result| result.version) {
        Some(0) => Err(Error::conflict("nothing was written: there is no such row")),
        Some(version) => Err(Error::conflict(format!("nothing was written: the row has version {version}"))),
        None => Ok(()),
    }
}

/// Reads rows, and says whether they were in an array.
struct OneOrMany;

impl<'de> Visitor<'de> for OneOrMany {
    type Value = (Vec<Row>, bool);

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a row as a JSON object, or an array of them")
    }

    fn visit_map<A: MapAccess<'de>>(self, members: A) -> Result<Self::Value, A::Error> {
        let Plain(row) = Plain::<Row>::deserialize(MapAccessDeserializer::new(members))?;
        Ok((vec![row], false))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        let mut rows = Vec::new();
        while let Some(Plain(row)) = items.next_element::<Plain<Row>>()? {
            rows.push(row);
            check_length::<A::Error>(rows.len())?;
        }
        Ok((rows, true))
    }
}
