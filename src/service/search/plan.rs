//! From a request that names columns to what shards are asked, and from their findings to the reply.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use concord_codec::{KeyRange, Table, filter, ordered};
use concord_fts::Query;
use concord_proto::internal::search_step::Begin;
use concord_proto::internal::{Cursor, Presentation, RankedHit, Selection, SortKey, Tally, tally};
use concord_proto::v1::{
    ColumnCounts, CountBy, FtsMatchExpr, FtsMatchField, FtsQueryInfo, FtsQueryType, Match, SearchRequest, Value,
    ValueCount,
};
use prost::Message;

use crate::{Error, Result};

const SORT_COLUMNS_MAX: usize = 8;
const COUNTED_COLUMNS_MAX: usize = 16;
const COUNTED_VALUES_DEFAULT: u32 = 10;
const COUNTED_VALUES_MAX: usize = 10_000;
const SNIPPET_CHARS_DEFAULT: u32 = 200;
const SNIPPET_CHARS_MAX: usize = 4096;
const CURSOR_FORMAT: u32 = 1;

fn at_most(what: &str, found: usize, limit: usize) -> Result<()> {
    let refusal = || Error::invalid(format!("the search asks for {found} {what}, and the limit is {limit}"));
    if found > limit { Err(refusal()) } else { Ok(()) }
}

fn col_ids<'n>(table: &Table, names: impl IntoIterator<Item = &'n String>) -> Result<Vec<i64>> {
    let mut col_ids = Vec::new();
    for name in names {
        let col_id = table.column(name)?.col_id;
        if col_ids.contains(&col_id) {
            return Err(Error::invalid(format!("column `{name}` is listed twice")));
        }
        col_ids.push(col_id);
    }
    Ok(col_ids)
}

/// Names a search's index and columns by their ids.
pub(super) fn resolve(table: &Table, request: &SearchRequest) -> Result<FtsQueryInfo> {
    let index = table.index(&request.index)?;
    let mut fields = Vec::new();
    for column in &request.columns {
        let col_id = table.column(&column.name)?.col_id;
        if !index.logical_col_ids().contains(&col_id) {
            let indexed = table.column_names(index.logical_col_ids()).join(", ");
            return Err(Error::invalid(format!(
                "column `{}` is not in index `{}`, which has {indexed}",
                column.name, index.name
            )));
        }
        fields.push(FtsMatchField { col_id, weight: column.weight });
    }
    if fields.is_empty() {
        fields.extend(index.logical_col_ids().iter().map(|&col_id| FtsMatchField { col_id, weight: None }));
    }
    let &SearchRequest { mode, at_least, slop, typos, .. } = request;
    let (text, expression) = (request.text.clone(), request.expression.clone());
    let wanted = match (at_least, slop, typos) {
        (0, 0, 0) => FtsMatchExpr { fields, text, mode, expression },
        _ if expression.is_some() => {
            return Err(Error::invalid("with an expression, at_least, slop and typos go inside it"));
        }
        _ => FtsMatchExpr {
            fields,
            expression: Some(Match { text, mode, at_least, slop, typos }.into()),
            ..Default::default()
        },
    };
    Ok(FtsQueryInfo {
        query_type: if request.no_score { FtsQueryType::NoScore } else { FtsQueryType::WithScore }.into(),
        index_id: Some(index.index_id),
        top_k: request.limit,
        match_expr: Some(wanted),
        ..FtsQueryInfo::default()
    })
}

/// A checked search.
pub(super) struct Plan {
    info: FtsQueryInfo,
    pub range: KeyRange,
    pub selection: Selection,
    presentation: Presentation,
    /// Of all that decides the hits and their order.
    checksum: u32,
}

impl Plan {
    /// Of `request`, this reads all but what `info` has.
    pub fn new(table: &Table, info: FtsQueryInfo, request: &SearchRequest, key_order: bool) -> Result<Self> {
        Query::validate_info(&info)?;
        at_most("columns to sort by", request.sort.len(), SORT_COLUMNS_MAX)?;
        at_most("columns to count by", request.count_by.len(), COUNTED_COLUMNS_MAX)?;
        request
            .count_by
            .iter()
            .try_for_each(|by| at_most("counted values", by.limit() as usize, COUNTED_VALUES_MAX))?;
        let sorted = col_ids(table, request.sort.iter().map(|by| &by.name))?.into_iter().zip(&request.sort);
        let order = Selection {
            filter: request.filter.as_ref().map(|filter| filter::bind(table, filter)).transpose()?,
            sort: sorted.map(|(col_id, by)| SortKey { col_id, descending: by.descending }).collect(),
            key_order: key_order || info.query_type() == FtsQueryType::NoScore,
            ..Selection::default()
        };
        let range = table.range_within(&request.within)?;
        let mut checked = FtsQueryInfo { top_k: None, ..info.clone() }.encode_to_vec();
        checked.extend(order.encode_to_vec().iter().chain(&range.start));
        let checksum = crc32fast::hash(&checked);

        let selection = Selection {
            after: (!request.after.is_empty()).then(|| read_cursor(&request.after, checksum)).transpose()?,
            count: request.count,
            count_by: col_ids(table, request.count_by.iter().map(|by| &by.column))?,
            ..order
        };
        Ok(Self { presentation: presentation(table, &info, request)?, info, range, selection, checksum })
    }

    /// For a node, once its shards are filled in.
    pub fn begin(&self, read: i32) -> Begin {
        Begin {
            shards: Vec::new(),
            info: Some(self.info.clone()),
            start_key: self.range.start.clone().into(),
            end_key: self.range.end.clone().into(),
            selection: Some(self.selection.clone()),
            presentation: Some(self.presentation.clone()),
            read,
        }
    }

    pub fn limit(&self) -> usize {
        Query::limit_of(&self.info)
    }

    pub fn is_ranked(&self) -> bool {
        !self.selection.key_order && self.selection.sort.is_empty()
    }

    /// Whether anything of a hit comes from its row.
    pub fn needs_rows(&self) -> bool {
        let Presentation { col_ids, highlighted_col_ids, explain, .. } = &self.presentation;
        let scores_late = self.info.query_type() == FtsQueryType::WithScore && !self.is_ranked();
        !col_ids.is_empty() || !highlighted_col_ids.is_empty() || *explain || scores_late
    }

    pub fn cursor(&self, last: &RankedHit) -> String {
        let cursor = Cursor { format: CURSOR_FORMAT, checksum: self.checksum, last: Some(last.clone()) };
        URL_SAFE_NO_PAD.encode(cursor.encode_to_vec())
    }
}

fn read_cursor(text: &str, expected: u32) -> Result<RankedHit> {
    match URL_SAFE_NO_PAD.decode(text).ok().and_then(|bytes| Cursor::decode(&bytes[..]).ok()) {
        Some(Cursor { format: CURSOR_FORMAT, checksum, last: Some(last) }) if checksum == expected => Ok(last),
        Some(Cursor { format: CURSOR_FORMAT, last: Some(_), .. }) => Err(Error::invalid(
            "the cursor is from another search, or the index was replaced since; start at the first page",
        )),
        _ => Err(Error::invalid("`after` is not a cursor; give it the `next` of the page before, unchanged")),
    }
}

fn presentation(table: &Table, info: &FtsQueryInfo, request: &SearchRequest) -> Result<Presentation> {
    if request.explain && info.query_type() == FtsQueryType::NoScore {
        return Err(Error::invalid("a search without scores has none to explain"));
    } else if request.keys_only && !request.select.is_empty() {
        return Err(Error::invalid("the search asks for keys only, and for columns too; choose one"));
    }
    let all = !request.keys_only && request.select.is_empty();
    let shown = if all { table.col_ids() } else { col_ids(table, &request.select)? };
    let mut presentation = Presentation { col_ids: shown, explain: request.explain, ..Presentation::default() };
    let Some(highlight) = &request.highlight else { return Ok(presentation) };

    presentation.snippet_chars = highlight.length.unwrap_or(SNIPPET_CHARS_DEFAULT);
    at_most("characters in a snippet", presentation.snippet_chars as usize, SNIPPET_CHARS_MAX)?;
    let searched: Vec<i64> =
        info.match_expr.iter().flat_map(|wanted| &wanted.fields).map(|field| field.col_id).collect();
    let named = col_ids(table, &highlight.columns)?;
    if let Some((_, name)) = named.iter().zip(&highlight.columns).find(|(col_id, _)| !searched.contains(col_id)) {
        return Err(Error::invalid(format!("column `{name}` is not searched, so it has nothing to highlight")));
    }
    Ok(Presentation { highlighted_col_ids: if named.is_empty() { searched } else { named }, ..presentation })
}

/// The commonest values of a column.
pub(super) fn commonest(table: &Table, by: &CountBy, Tally { mut entries }: Tally) -> Result<ColumnCounts> {
    let (column, distinct) = (table.column(&by.column)?, entries.len() as u64);
    let limit = by.limit.unwrap_or(COUNTED_VALUES_DEFAULT) as usize;
    let order = |a: &tally::Entry, b: &tally::Entry| {
        b.rows.cmp(&a.rows).then_with(|| (a.value.is_none(), &a.value).cmp(&(b.value.is_none(), &b.value)))
    };
    if limit < entries.len() {
        entries.select_nth_unstable_by(limit, order);
        entries.truncate(limit);
    }
    entries.sort_unstable_by(order);
    let count = |entry: tally::Entry| {
        let value = entry.value.map_or(Ok(Value::NULL), |value| ordered::decode(column.r#type(), &value))?;
        Ok(ValueCount { value: Some(value), rows: entry.rows })
    };
    Ok(ColumnCounts {
        column: column.name.clone(),
        values: entries.into_iter().map(count).collect::<Result<_>>()?,
        distinct,
    })
}
