//! Making a table and its index for some files. All of their rows are read first, and a column
//! gets a type other than text only if every value is plainly of it.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use concord_fts::INDEX_COLUMNS_MAX;
use concord_proto::v1::value::Kind;
use concord_proto::v1::{ColumnSpec, ColumnType, CreateTableRequest, IndexSpec, Row, TableSchema};
use tokio::task::spawn_blocking;

use super::Source;
use super::options::column_name;
use super::source::Records;
use super::values::Spelling;
use crate::{Client, Error, ErrorKind, Result};

const USUAL_KEY: &str = "id";
const ROW_NUMBER: &str = "row_number";
/// More than a table can have.
const COLUMNS_MAX: usize = 2048;
/// A float keeps this many digits of any number, and programs write up to two more.
const FLOAT_DIGITS_MAX: usize = 17;
/// In order of preference.
const TYPES: [ColumnType; 5] =
    [ColumnType::Int, ColumnType::Float, ColumnType::Bool, ColumnType::Timestamp, ColumnType::Text];

/// The choices for a table that is made from files.
#[derive(Clone, Debug)]
pub struct NewTable {
    /// If empty, `id` where each row has its own, or else a new column `row_number`.
    pub key: Vec<String>,
    /// The name of the index over all text columns outside the key.
    pub index: String,
    /// The index's parser; `standard` if empty.
    pub parser: String,
}

impl Default for NewTable {
    fn default() -> Self {
        Self { key: Vec::new(), index: "content".to_owned(), parser: String::new() }
    }
}

struct Observed {
    name: String,
    /// Those that every value so far fits.
    types: Vec<ColumnType>,
    values: u64,
    /// Every value is a whole number, perhaps written as `7.0`. That is enough for a key.
    is_whole: bool,
}

impl Observed {
    fn column_type(&self) -> ColumnType {
        self.types.first().copied().filter(|_| self.values > 0).unwrap_or(ColumnType::Text)
    }
}

#[derive(Default)]
struct Survey {
    columns: Vec<Observed>,
    rows: u64,
    /// Hashes of the values of `id`.
    ids: HashSet<u64>,
    hasher: RandomState,
}

/// Whether reading the text as this type would keep all that it says. A code such as `007` is no number.
fn plainly_is(column_type: ColumnType, text: &str, spelling: &Spelling) -> bool {
    let text = text.trim();
    let digits = text.strip_prefix('-').unwrap_or(text).as_bytes();
    let is_code = matches!(digits, [b'0', b'0'..=b'9', ..] | [b'+', ..]) || text.contains(' ');
    let mantissa = digits.iter().take_while(|byte| !b"eE".contains(byte)).skip_while(|byte| b"0.,".contains(byte));
    let is_plain = match column_type {
        ColumnType::Int => !is_code && (spelling.is_told() || !text.contains(['.', ','])),
        ColumnType::Float => {
            let is_float = !text.contains(['e', 'E']) || text.contains(['.', '+', '-']);
            let is_dotted = !spelling.is_told() && text.matches('.').count() > 1;
            !is_code
                && is_float
                && !is_dotted
                && mantissa.filter(|byte| byte.is_ascii_digit()).count() <= FLOAT_DIGITS_MAX
        }
        ColumnType::Bool => text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false"),
        _ => true,
    };
    column_type == ColumnType::Text || (is_plain && spelling.read(column_type, text).is_ok_and(|value| value.is_some()))
}

fn whole_number(text: &str, spelling: &Spelling) -> Option<i64> {
    let text = text.trim().strip_suffix(".0").unwrap_or(text);
    spelling.read(ColumnType::Int, text).ok()??.as_int().filter(|_| plainly_is(ColumnType::Int, text, spelling))
}

impl Survey {
    fn column(&mut self, name: &str) -> Result<usize> {
        if let Some(place) = self.columns.iter().position(|column| column.name == name) {
            return Ok(place);
        } else if self.columns.len() == COLUMNS_MAX {
            return Err(Error::invalid(format!("the rows have over {COLUMNS_MAX} different columns")));
        }
        let name = column_name(name);
        Ok(self.columns.iter().position(|column| column.name.to_lowercase() == name.to_lowercase()).unwrap_or_else(
            || {
                self.columns.push(Observed { name, types: TYPES.to_vec(), values: 0, is_whole: true });
                self.columns.len() - 1
            },
        ))
    }

    /// In a delimited file every value is text, which may spell one of any type.
    fn add(&mut self, row: Row, is_delimited: bool, spelling: &Spelling) -> Result<()> {
        self.rows += 1;
        let mut named = HashSet::with_capacity(row.fields.len());
        for field in row.fields {
            let place = self.column(&field.column)?;
            let column = &mut self.columns[place];
            if !named.insert(place) {
                return Err(concord_codec::RowError::RepeatedColumn(column.name.clone()).into());
            }
            let is_blank = |kind: &Kind| matches!(kind, Kind::Text(text) if text.trim().is_empty());
            let Some(kind) = field.value.and_then(|value| value.kind).filter(|kind| !is_blank(kind)) else { continue };
            column.values += 1;
            let whole = match &kind {
                Kind::Int(number) => Some(*number),
                Kind::Text(text) if is_delimited && column.is_whole => whole_number(text, spelling),
                _ => None,
            };
            column.is_whole &= whole.is_some();
            column.types.retain(|&column_type| match (&kind, column_type) {
                (Kind::Text(text), _) if is_delimited => plainly_is(column_type, text, spelling),
                (Kind::Text(text), ColumnType::Timestamp | ColumnType::Text) => plainly_is(column_type, text, spelling),
                (Kind::Int(number), ColumnType::Float) => number.unsigned_abs() <= 1 << f64::MANTISSA_DIGITS,
                (Kind::Int(_), ColumnType::Int | ColumnType::Text) => true,
                (kind, _) => matches!(
                    (kind, column_type),
                    (Kind::Float(_) | Kind::Unsigned(_), ColumnType::Float) | (Kind::Bool(_), ColumnType::Bool)
                ),
            });
            match kind {
                _ if column.types.is_empty() => {
                    let name = &column.name;
                    return Err(Error::invalid(format!(
                        "column `{name}` has values of several types; mend them, or add --skip-columns"
                    )));
                }
                _ if !column.name.eq_ignore_ascii_case(USUAL_KEY) => {}
                Kind::Int(number) => _ = self.ids.insert(self.hasher.hash_one(number.to_string())),
                Kind::Text(text) => {
                    _ = self.ids.insert(self.hasher.hash_one(whole.map_or(text, |whole| whole.to_string())))
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn read(&mut self, source: &mut Source) -> Result<()> {
        source.keep()?;
        let (mut records, spelling) = source.open(None, Arc::default())?;
        let is_delimited = matches!(records, Records::Delimited(_));
        if let Records::Delimited(rows) = &records {
            rows.names().try_for_each(|name| self.column(name).map(drop))?;
        }
        loop {
            let row = records.next(&source.options);
            match row.and_then(|row| row.map(|row| self.add(row, is_delimited, &spelling)).transpose()) {
                Ok(Some(())) => {}
                Ok(None) => return Ok(()),
                Err(error) => return Err(error.within(format!("{}, line {}", source.name, records.line()))),
            }
        }
    }

    /// Also says whether the key is a column of row numbers.
    fn into_request(mut self, table: String, mut key: Vec<String>) -> Result<(CreateTableRequest, bool)> {
        if self.columns.is_empty() {
            return Err(Error::invalid("the input has no columns to make a table of"));
        }
        if key.is_empty() && self.ids.len() as u64 == self.rows {
            key.extend(
                self.columns.iter().map(|column| column.name.clone()).find(|name| name.eq_ignore_ascii_case(USUAL_KEY)),
            );
        }
        let mut request = CreateTableRequest::new(table);
        for name in &key {
            let is_it = |column: &Observed| column.name.to_lowercase() == column_name(name).to_lowercase();
            let lacking = || Error::invalid(format!("the input has no column `{name}` to be the key"));
            let column = self.columns.remove(self.columns.iter().position(is_it).ok_or_else(lacking)?);
            let is_int = column.is_whole && column.values > 0;
            request = request.key(column.name, if is_int { ColumnType::Int } else { ColumnType::Text });
        }
        if key.is_empty() {
            let is_taken = |name: &String| self.columns.iter().any(|column| column.name.eq_ignore_ascii_case(name));
            let mut names = std::iter::successors(Some(ROW_NUMBER.to_owned()), |name| Some(format!("{name}_")));
            request = request.key(names.find(|name| !is_taken(name)).unwrap_or_default(), ColumnType::Int);
        }
        request.columns =
            self.columns.iter().map(|column| ColumnSpec::new(&column.name, column.column_type())).collect();
        Ok((request, key.is_empty()))
    }
}

impl Client {
    /// Makes a table that fits the sources, with an index if it has text. Returns it, and the sources to
    /// [load](Self::load) into it.
    pub async fn create_table_for(
        &self,
        table: &str,
        mut sources: Vec<Source>,
        NewTable { key, index, parser }: NewTable,
    ) -> Result<(TableSchema, Vec<Source>)> {
        let survey = move || {
            let mut survey = Survey::default();
            sources.iter_mut().try_for_each(|source| survey.read(source)).map(|()| (survey, sources))
        };
        let (survey, mut sources) = spawn_blocking(survey).await??;
        let (request, is_numbered) = survey.into_request(table.to_owned(), key)?;
        sources
            .iter_mut()
            .filter(|_| is_numbered)
            .for_each(|source| source.numbered = Some(request.key[0].name.clone()));

        let texts = request.columns.iter().filter(|column| column.r#type() == ColumnType::Text);
        let columns: Vec<_> = texts.take(INDEX_COLUMNS_MAX).map(|column| column.name.clone()).collect();
        self.create_table(request).await?;
        if !columns.is_empty()
            && let Err(error) = self.create_index(IndexSpec { table: table.to_owned(), index, columns, parser }).await
        {
            if matches!(error.kind(), ErrorKind::Invalid | ErrorKind::Conflict) {
                self.drop_table(table).await?;
            }
            return Err(error);
        }
        Ok((self.table(table).await?, sources))
    }
}
