//! One request to a route: the check of its role, its parameters, its body and its time limit.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::extract::{FromRequestParts, Query, RawPathParams, Request};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::http::request::Parts;
use bytes::Bytes;
use concord_codec::Table;
use concord_proto::MESSAGE_BYTES_MAX;
use http_body_util::LengthLimitError;
use prost::Message;
use prost_reflect::MessageDescriptor;

use super::fields::Fields;
use super::forms::Form;
use super::reply::{self, Failure, JSON, Reply};
use super::routes::Route;
use crate::Error;
use crate::deadline::{Deadline, FOREVER};
use crate::security::Access;
use crate::service::Service;

/// The most bytes in a body that is not a batch of rows.
const BODY_BYTES_MAX: usize = 4 << 20;

pub(super) struct Call {
    pub service: Service,
    /// Those of the path, and then those of the query.
    pub parameters: Vec<(String, String)>,
    pub body: Bytes,
    route: &'static Route,
    deadline: Deadline,
}

pub(super) async fn answer(service: Service, route: &'static Route, request: Request) -> Reply {
    let (mut head, body) = request.into_parts();
    service.0.authorize(&head.headers, route.access).await?;
    let mut parameters = parameters_of(&mut head).await?;
    let deadline = Deadline::after(take_timeout(&mut parameters)?);
    let body = deadline.limit(async { Ok::<_, Error>(read_body(route, &head, body).await) }).await??;

    let running = (route.run)(Call { service, parameters, body, route, deadline });
    let running = async { Ok::<_, Error>(running.await) };
    if route.access == Access::Read { deadline.limit(running).await? } else { deadline.limit_change(running).await? }
}

async fn parameters_of(head: &mut Parts) -> Result<Vec<(String, String)>, Failure> {
    let path = RawPathParams::from_request_parts(head, &()).await.map_err(Failure::invalid)?;
    let Query(query) = Query::<Vec<(String, String)>>::try_from_uri(&head.uri).map_err(Failure::invalid)?;
    check_utf8(head.uri.query().unwrap_or_default(), &query)?;
    Ok(path.iter().map(|(name, value)| (name.to_owned(), value.to_owned())).chain(query).collect())
}

/// The decoder puts U+FFFD in place of bytes that are not UTF-8, which would name other words or rows.
fn check_utf8(query: &str, decoded: &[(String, String)]) -> Result<(), Failure> {
    let count = |text: &str| text.matches(char::REPLACEMENT_CHARACTER).count();
    let found: usize = decoded.iter().map(|(name, value)| count(name) + count(value)).sum();
    if found > 0 && found > count(query) + query.to_ascii_uppercase().matches("%EF%BF%BD").count() {
        return Err(Failure::invalid("a query parameter is not UTF-8; encode `é` as %C3%A9, and `%` as %25"));
    }
    Ok(())
}

fn take_timeout(parameters: &mut Vec<(String, String)>) -> Result<Duration, Failure> {
    let Some(place) = parameters.iter().position(|(name, _)| name == "timeout") else { return Ok(FOREVER) };
    let (_, text) = parameters.remove(place);
    let timeout = text.parse::<f64>().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    timeout
        .filter(|timeout| !timeout.is_zero())
        .ok_or_else(|| Failure::invalid(format!("`timeout` takes a positive number of seconds, not `{text:.80}`")))
}

/// A web page can post forms and plain text to any address, but JSON only where it is allowed to.
async fn read_body(route: &Route, head: &Parts, body: Body) -> Result<Bytes, Failure> {
    let bytes_max = if route.rpc.name() == "Write" { MESSAGE_BYTES_MAX } else { BODY_BYTES_MAX };
    let is_json = |text: &str| text.split(';').next().unwrap_or_default().trim().eq_ignore_ascii_case(JSON);
    let declares_json = head.headers.get(CONTENT_TYPE).map(|header| header.to_str().is_ok_and(is_json));
    let not_json = || {
        Failure::invalid("a body needs the header `content-type: application/json`; with curl, use --json")
            .with_status(StatusCode::UNSUPPORTED_MEDIA_TYPE)
    };
    let too_large = || {
        Failure::invalid(format!("the body is over the limit of {bytes_max} bytes"))
            .with_status(StatusCode::PAYLOAD_TOO_LARGE)
    };
    if body.size_hint().lower() > bytes_max as u64 {
        return Err(too_large());
    }
    let bytes = axum::body::to_bytes(body, bytes_max).await.map_err(|error| match error.into_inner() {
        cause if cause.is::<LengthLimitError>() => too_large(),
        cause => Failure::invalid(format!("the body cannot be read: {cause}")),
    })?;
    match declares_json {
        _ if !route.takes_body() && !bytes.is_empty() => {
            Err(Failure::invalid(format!("{} takes query parameters, and no body", head.method)))
        }
        Some(false) if route.takes_body() => Err(not_json()),
        None if !bytes.is_empty() => Err(not_json()),
        _ => Ok(bytes),
    }
}

impl Call {
    pub fn table_name(&self) -> &str {
        self.parameters.iter().find(|(name, _)| name == "table").map_or("", |(_, table)| table.as_str())
    }

    /// The request of the route's RPC, from the URL and the body.
    pub async fn read<Q: Message + Default>(&self) -> Result<tonic::Request<Q>, Failure> {
        Ok(self.request(self.fields().await?.finish()?))
    }

    pub async fn fields(&self) -> Result<Fields, Failure> {
        let mut fields = self.fields_of(self.route.rpc.input(), &self.parameters).await?;
        if !self.body.is_empty() {
            fields.add_json(&self.body)?;
        }
        Ok(fields)
    }

    pub async fn fields_of(
        &self,
        message: MessageDescriptor,
        parameters: &[(String, String)],
    ) -> Result<Fields, Failure> {
        let (mut fields, mut table) = (Fields::new(message), None);
        for (name, text) in parameters {
            let field =
                if name == "q" { fields.field("text").or_else(|_| fields.field(name)) } else { fields.field(name) };
            let field = field.map_err(Failure::invalid)?;
            let needs_table = matches!(Form::of_field(&field), Some(Form::Key | Form::Columns));
            if needs_table && table.is_none() {
                table = Some(self.table().await?);
            }
            fields.add_text(field, text, table.as_deref()).map_err(Failure::invalid)?;
        }
        Ok(fields)
    }

    /// This node's copy of the schema will do, as a table's key columns never change.
    async fn table(&self) -> crate::Result<Arc<Table>> {
        let member = self.service.0.serving()?;
        member.with_table(self.table_name(), self.deadline, |_, table| std::future::ready(Ok(table))).await
    }

    pub fn request<Q>(&self, message: Q) -> tonic::Request<Q> {
        let mut request = tonic::Request::new(message);
        request.set_timeout(self.deadline.remaining());
        request
    }

    pub fn reply(&self, response: tonic::Response<impl Message>) -> Reply {
        reply::message(self.route.rpc.output(), response.get_ref())
    }
}
