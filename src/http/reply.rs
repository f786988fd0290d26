//! Replies: messages as JSON, and errors as statuses with a JSON body.

use std::fmt::Display;

use axum::body::Body;
use axum::http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use concord_codec::json::{from_key, from_row, from_value};
use prost::{DecodeError, Message};
use prost_reflect::{DynamicMessage, Kind, MessageDescriptor, ReflectMessage, Value};
use serde::Serialize;
use serde_json::{Map, Value as Json, json};

use super::forms::Form;
use crate::{Error, ErrorKind};

pub(super) const JSON: &str = "application/json";
pub(super) const JSON_LINES: &str = "application/x-ndjson";

pub(super) type Reply = Result<Response, Failure>;

/// An error, and the status that it is sent with.
#[derive(Debug)]
pub(super) struct Failure {
    status: StatusCode,
    error: Error,
}

impl Failure {
    /// The message is cut short, as it may quote the request.
    pub fn invalid(message: impl Display) -> Self {
        Error::invalid(format!("{:.1500}", message.to_string())).into()
    }

    pub fn with_status(self, status: StatusCode) -> Self {
        Self { status, ..self }
    }

    pub fn line(&self) -> String {
        let error = json!({ "kind": self.error.kind().name(), "message": self.error.to_string() });
        format!("{}\n", json!({ "error": error }))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match error.kind() {
            ErrorKind::Invalid => StatusCode::BAD_REQUEST,
            ErrorKind::Unauthenticated => StatusCode::UNAUTHORIZED,
            ErrorKind::Forbidden => StatusCode::FORBIDDEN,
            ErrorKind::NotFound => StatusCode::NOT_FOUND,
            ErrorKind::AlreadyExists | ErrorKind::Conflict => StatusCode::CONFLICT,
            ErrorKind::Exhausted => StatusCode::TOO_MANY_REQUESTS,
            ErrorKind::Internal => StatusCode::INTERNAL_SERVER_ERROR,
            ErrorKind::Unavailable | ErrorKind::Unreachable => StatusCode::SERVICE_UNAVAILABLE,
            // A proxy's own 504 means the same.
            ErrorKind::OutcomeUnknown => StatusCode::GATEWAY_TIMEOUT,
        };
        Self { status, error }
    }
}

impl From<tonic::Status> for Failure {
    fn from(status: tonic::Status) -> Self {
        Error::from(status).into()
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let mut response = typed(JSON, self.line());
        *response.status_mut() = self.status;
        if self.status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        } else if self.error.is_retryable() {
            response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("1"));
        }
        response
    }
}

pub(super) fn typed(content_type: &'static str, body: impl Into<Body>) -> Response {
    let mut response: Response = Response::new(body.into());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

pub(super) fn push_line(text: &mut Vec<u8>, value: &impl Serialize) -> Result<(), Failure> {
    serde_json::to_writer(&mut *text, value).map_err(Error::internal)?;
    text.push(b'\n');
    Ok(())
}

pub(super) fn json(value: &impl Serialize) -> Reply {
    let mut text = Vec::with_capacity(4 << 10);
    push_line(&mut text, value)?;
    Ok(typed(JSON, text))
}

/// Any message, by its descriptor. Rows and hits have faster ways.
pub(super) fn message(descriptor: MessageDescriptor, message: &impl Message) -> Reply {
    let described = DynamicMessage::decode(descriptor, &message.encode_to_vec()[..]).map_err(Error::from)?;
    json(&message_json(&described).map_err(Error::from)?)
}

fn message_json(message: &DynamicMessage) -> Result<Json, DecodeError> {
    let descriptor = message.descriptor();
    match Form::of(&descriptor) {
        Form::Value => return Ok(from_value(&message.transcode_to()?)),
        Form::Key => return Ok(from_key(&message.transcode_to()?)),
        Form::Row => return Ok(from_row(&message.transcode_to()?)),
        _ => {}
    }
    let mut members = Map::new();
    for field in descriptor.fields().filter(|field| !field.supports_presence() || message.has_field(field)) {
        members.insert(field.name().to_owned(), value_json(&field.kind(), &message.get_field(&field))?);
    }
    Ok(Json::Object(members))
}

fn value_json(kind: &Kind, value: &Value) -> Result<Json, DecodeError> {
    Ok(match value {
        Value::Bool(truth) => json!(truth),
        Value::I32(number) => json!(number),
        Value::I64(number) => json!(number),
        Value::U32(number) => json!(number),
        Value::U64(number) => json!(number),
        Value::F32(number) => json!(number),
        Value::F64(number) => json!(number),
        Value::String(text) => json!(text),
        Value::Bytes(bytes) => json!(hex::encode(bytes)),
        Value::EnumNumber(number) => match kind.as_enum().and_then(|values| values.get_value(*number)) {
            Some(known) => json!(known.name()),
            None => json!(number),
        },
        Value::Message(message) => message_json(message)?,
        Value::List(items) => Json::Array(items.iter().map(|item| value_json(kind, item)).collect::<Result<_, _>>()?),
        // A test in `routes` keeps maps out of the public API.
        Value::Map(_) => Json::Null,
    })
}
