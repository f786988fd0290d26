//! Reading every match of a search, and going on from the last page when a node fails.

use concord_proto::MESSAGE_BYTES_MAX;
use concord_proto::v1::search_client::SearchClient;
use concord_proto::v1::search_server::Search;
use concord_proto::v1::{SearchRequest, SearchResponse};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use tonic::{Response, Status};

use super::Client;
use super::target::{Door, Repeat};
use crate::Result;
use crate::deadline::{Deadline, FOREVER};

type Pages = BoxStream<'static, Result<SearchResponse, Status>>;

impl Client {
    /// Every match, in key order or that of `sort`, in pages of at most `limit`. A row that matches
    /// and keeps its place all the while comes exactly once. The timeout is for each page.
    pub fn search_all(&self, request: SearchRequest) -> BoxStream<'static, Result<SearchResponse>> {
        let next = |(client, request, open): (Self, Option<SearchRequest>, Option<Pages>)| async move {
            let Some(request) = request else { return Ok(None) };
            let (page, pages) = client.next_page(&request, open).await?;
            let request = request.after_page(&page);
            Ok(Some((page, (client, request, Some(pages)))))
        };
        stream::try_unfold((self.clone(), Some(request), None), next).boxed()
    }

    /// If the open stream fails, a new one starts at `request`, and reports any error that lasts.
    async fn next_page(&self, request: &SearchRequest, open: Option<Pages>) -> Result<(SearchResponse, Pages)> {
        if let Some(mut pages) = open
            && let Ok(Some(page)) = Deadline::after(self.timeout.unwrap_or(FOREVER)).limit(pages.try_next()).await
        {
            return Ok((page, pages));
        }
        let start = |door, request| async move {
            let mut pages = match door {
                Door::Embedded(service) => Search::search_all(&service, request).await?.into_inner(),
                Door::Remote(channel) => {
                    let mut remote = SearchClient::new(channel).max_decoding_message_size(MESSAGE_BYTES_MAX);
                    remote.search_all(request).await?.into_inner().boxed()
                }
            };
            let first = pages.try_next().await?.ok_or_else(|| Status::unknown("the node ended the stream"))?;
            Ok(Response::new((first, pages)))
        };
        self.target.call(request, Repeat::Harmless, self.timeout, start).await
    }
}
