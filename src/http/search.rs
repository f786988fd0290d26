//! The routes that search. Their replies are those of `concord search --json`.

use std::io;

use axum::body::Body;
use concord_codec::json::Plain;
use concord_proto::v1::search_server::Search;
use concord_proto::v1::{EveryRow, SearchRequest, SearchResponse};
use futures::{StreamExt, TryStreamExt, stream};

use super::call::Call;
use super::reply::{self, Failure, JSON_LINES, Reply};

/// As on the command line, a search for nothing at all is one for every row.
async fn request_of(call: &Call) -> Result<tonic::Request<SearchRequest>, Failure> {
    let fields = call.fields().await?;
    let has_text = fields.has("text");
    let mut request: SearchRequest = fields.finish()?;
    if !has_text && request.expression.is_none() {
        request.expression = Some(EveryRow {}.into());
    }
    Ok(call.request(request))
}

pub(super) async fn page(call: Call) -> Reply {
    let request = request_of(&call).await?;
    let response = Search::search(&call.service, request).await?;
    reply::json(&Plain(response.get_ref()))
}

pub(super) async fn query(call: Call) -> Reply {
    let request = call.read().await?;
    let response = Search::query(&call.service, request).await?;
    reply::json(&Plain(response.get_ref()))
}

pub(super) async fn all(call: Call) -> Reply {
    let request = request_of(&call).await?;
    if request.get_ref().count || !request.get_ref().count_by.is_empty() {
        return Err(Failure::invalid("a stream has only hits; ask …/search for `count` and `count_by`"));
    }
    let mut pages = Search::search_all(&call.service, request).await?.into_inner().map(lines_of);
    // The status waits for the first page, so that a bad request gets its own.
    let first = pages.try_next().await?;
    let chunks = stream::iter(first).map(Ok::<Vec<u8>, Failure>).chain(pages).flat_map(|lines| match lines {
        Ok(lines) => stream::iter([Ok(lines)]).left_stream(),
        Err(failure) => stream::iter([Ok(failure.line().into_bytes())]).chain(stream::once(cut())).right_stream(),
    });
    Ok(reply::typed(JSON_LINES, Body::from_stream(chunks)))
}

fn lines_of(page: Result<SearchResponse, tonic::Status>) -> Result<Vec<u8>, Failure> {
    let mut lines = Vec::new();
    page?.hits.iter().try_for_each(|hit| reply::push_line(&mut lines, &Plain(hit)))?;
    Ok(lines)
}

/// Breaks the stream, so that a client which reads no lines cannot take it for whole either.
async fn cut() -> io::Result<Vec<u8>> {
    // The server first sends what it has.
    tokio::task::yield_now().await;
    Err(io::Error::other("the search failed"))
}
