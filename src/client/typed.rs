//! A table's rows as serde structs.

use std::any::type_name;
use std::borrow::Borrow;
use std::marker::PhantomData;

use concord_codec::structs;
use concord_proto::v1::{
    ColumnCounts, Explanation, Hit, Key, Mutation, Row, ScanRequest, SearchRequest, SearchResponse, Snippet,
    WriteOutcome,
};
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Client, Error, Result};

/// A table whose rows are `T`s, with a field for each column. [`Client::rows`] makes one.
///
/// `None` is NULL, a unit variant is its name, `Vec<u8>` is bytes, and timestamps, dates, times and
/// decimals are their text. For reading, `T` may have only some of the columns. A value that does not
/// fit is an [`Invalid`](crate::ErrorKind::Invalid) error that names the column.
///
/// It keeps no copy of the schema, so it stays right when the table is altered or made anew.
pub struct Rows<T> {
    client: Client,
    table: String,
    row: PhantomData<fn() -> T>,
}

/// One page of [`Rows::scan`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Scanned<T> {
    /// In key order. With a filter a page may be empty, and still have a next.
    pub rows: Vec<T>,
    /// The `start` of the next page; `None` on the last.
    pub next: Option<Key>,
}

/// One page of [`Rows::search`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Found<T> {
    /// Best first, unless the request has another order.
    pub hits: Vec<FoundRow<T>>,
    /// How many rows match, if the request asked for a count.
    pub total: Option<u64>,
    /// One for each column that the request counts by.
    pub counts: Vec<ColumnCounts>,
    /// For [`SearchRequest::with_after`]; `None` on the last page.
    pub next: Option<String>,
}

/// A row that a search found.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct FoundRow<T> {
    /// The row.
    pub row: T,
    /// Its key, which `T` need not have.
    pub key: Key,
    /// `None` in a search without scores.
    pub score: Option<f64>,
    /// If the request asked for highlights, one for each column that has a match.
    pub snippets: Vec<Snippet>,
    /// How the score came about, if the request asked.
    pub explanation: Option<Explanation>,
}

impl<T> FoundRow<T> {
    /// The highlighted part of a column, if it has a match.
    pub fn snippet(&self, column: &str) -> Option<&Snippet> {
        self.snippets.iter().find(|snippet| snippet.column.to_lowercase() == column.to_lowercase())
    }
}

impl Client {
    /// The rows of a table as `T`s. This makes no call, so the table need not exist yet.
    pub fn rows<T>(&self, table: impl Into<String>) -> Rows<T> {
        Rows { client: self.clone(), table: table.into(), row: PhantomData }
    }
}

impl<T> Clone for Rows<T> {
    fn clone(&self) -> Self {
        self.client.rows(&self.table)
    }
}

fn to_row<T: Serialize + ?Sized>(row: &T) -> Result<Row> {
    structs::to_row(row).map_err(|error| Error::invalid(format!("cannot write `{}`: {error}", type_name::<T>())))
}

fn from_row<T: DeserializeOwned>(row: Option<Row>) -> Result<T> {
    structs::from_row(row.unwrap_or_default())
        .map_err(|error| Error::invalid(format!("cannot read a row as `{}`: {error}", type_name::<T>())))
}

fn from_response<T: DeserializeOwned>(response: SearchResponse) -> Result<Found<T>> {
    let typed = |hit: Hit| -> Result<FoundRow<T>> {
        let Hit { key, score, row, snippets, explanation, .. } = hit;
        Ok(FoundRow { row: from_row(row)?, key: key.unwrap_or_default(), score, snippets, explanation })
    };
    let SearchResponse { hits, total, counts, next, .. } = response;
    Ok(Found { hits: hits.into_iter().map(typed).collect::<Result<_>>()?, total, counts, next })
}

impl<T> Rows<T> {
    /// Changes the columns that `changes` has in the row with its key. Returns its version, or `None` if there is none.
    pub async fn update(&self, changes: &impl Serialize) -> Result<Option<u64>> {
        self.client.update(&self.table, to_row(changes)?).await
    }

    /// Deletes a row, and says whether there was one. A key of several columns is a tuple, sharding columns first.
    pub async fn delete(&self, key: impl Into<Key>) -> Result<bool> {
        self.client.delete(&self.table, key).await
    }

    fn check_table(&self, named: &str) -> Result<()> {
        if named == self.table {
            return Ok(());
        }
        Err(Error::invalid(format!("the request names table `{named:.80}`, but these are rows of `{}`", self.table)))
    }

    fn check_search(&self, request: &SearchRequest) -> Result<()> {
        if request.keys_only {
            return Err(Error::invalid("a search for keys only has no rows to read; use `Client::search`"));
        }
        self.check_table(&request.table)
    }
}

impl<T: Serialize> Rows<T> {
    /// Writes a row in place of any with its key, and returns its version. Columns that `T` lacks become NULL.
    pub async fn put(&self, row: &T) -> Result<u64> {
        self.client.put(&self.table, to_row(row)?).await
    }

    /// Like [`Self::put`], but only if the row has this version, where 0 means that there is none. Otherwise `None`.
    pub async fn put_if_version(&self, row: &T, version: u64) -> Result<Option<u64>> {
        let result = self.client.mutate(&self.table, Mutation::put(to_row(row)?).if_version(version)).await?;
        Ok((result.outcome() == WriteOutcome::Written).then_some(result.version))
    }

    /// Puts rows in one [batch](Client::write), and returns their versions. If one does not fit, none is written.
    pub async fn put_all(&self, rows: impl IntoIterator<Item = impl Borrow<T>>) -> Result<Vec<u64>> {
        let mut mutations = Vec::new();
        for row in rows {
            let row =
                to_row::<T>(row.borrow()).map_err(|error| error.within(format!("row {}", mutations.len() + 1)))?;
            mutations.push(Mutation::put(row));
        }
        Ok(self.client.write(&self.table, mutations).await?.into_iter().map(|result| result.version).collect())
    }
}

impl<T: DeserializeOwned> Rows<T> {
    /// Reads a row. A key of several columns is a tuple, sharding columns first.
    pub async fn get(&self, key: impl Into<Key>) -> Result<Option<T>> {
        Ok(self.get_with_version(key).await?.map(|(row, _)| row))
    }

    /// Reads a row, and the version to give to [`Self::put_if_version`].
    pub async fn get_with_version(&self, key: impl Into<Key>) -> Result<Option<(T, u64)>> {
        let Some(stored) = self.client.get(&self.table, key).await? else { return Ok(None) };
        Ok(Some((from_row(stored.row)?, stored.version)))
    }

    /// Reads one page of rows in key order.
    pub async fn scan(&self, request: ScanRequest) -> Result<Scanned<T>> {
        self.check_table(&request.table)?;
        let page = self.client.scan(request).await?;
        let rows = page.rows.into_iter().map(|stored| from_row(stored.row)).collect::<Result<_>>()?;
        Ok(Scanned { rows, next: page.next })
    }

    /// Searches an index of the table.
    pub async fn search(&self, request: SearchRequest) -> Result<Found<T>> {
        self.check_search(&request)?;
        from_response(self.client.search(request).await?)
    }

    /// Every match, in pages, as [`Client::search_all`] gives them.
    pub fn search_all(&self, request: SearchRequest) -> BoxStream<'static, Result<Found<T>>>
    where
        T: Send + 'static,
    {
        match self.check_search(&request) {
            Ok(()) => self.client.search_all(request).map(|page| page.and_then(from_response::<T>)).boxed(),
            Err(error) => stream::iter([Err(error)]).boxed(),
        }
    }
}
