//! An HTTP client that holds every exchange to the node's own OpenAPI document.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::time::Duration;

use concord::{Client, Node, NodeConfig};
use serde_json::Value as Json;
use tempfile::TempDir;
use ureq::http::{HeaderMap, Request};

use crate::support::founded;

pub const NOTES: &str = "/v1/tables/notes";
pub const JSON: &str = "application/json";

pub struct Http {
    address: String,
    agent: ureq::Agent,
    pub document: Json,
    /// The ids of the operations that were called.
    pub called: RefCell<BTreeSet<String>>,
}

pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Answer {
    pub fn json(&self) -> Json {
        serde_json::from_str(&self.text).unwrap_or_else(|_| panic!("not JSON: {}", self.text))
    }

    pub fn lines(&self) -> Vec<Json> {
        self.text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Asserts an error with these words in its message.
    #[track_caller]
    pub fn fails(&self, status: u16, kind: &str, words: &str) {
        let error = &self.json()["error"];
        assert_eq!((self.status, error["kind"].as_str()), (status, Some(kind)), "{}", self.text);
        assert!(error["message"].as_str().unwrap().contains(words), "no `{words}` in {}", self.text);
    }
}

/// A node with the table `notes`, and a client of each protocol. Calls block, so tests need several threads.
pub async fn serving() -> (Http, Client, Node, TempDir) {
    let folder = TempDir::new().unwrap();
    let node = founded(NodeConfig::new(folder.path()).listen("127.0.0.1:0")).await;
    (Http::of(&node), Client::connect(node.address()).unwrap(), node, folder)
}

impl Http {
    pub fn of(node: &Node) -> Self {
        let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None);
        // A connection is not used twice, as the node may close one whose body it did not read.
        let agent = config.max_idle_connections(0).timeout_global(Some(Duration::from_secs(60))).build().into();
        let http = Self { address: node.address().to_owned(), agent, document: Json::Null, called: RefCell::default() };
        Self { document: http.send("GET", "/openapi.json", None, "").json(), ..http }
    }

    pub fn send(&self, method: &str, path: &str, content_type: Option<&str>, body: &str) -> Answer {
        let mut request = Request::builder().method(method).uri(format!("http://{}{path}", self.address));
        if let Some(content_type) = content_type {
            request = request.header("content-type", content_type);
        }
        let response = match method {
            "GET" | "DELETE" => self.agent.run(request.body(()).unwrap()),
            _ => self.agent.run(request.body(body).unwrap()),
        };
        let (head, mut body) = response.unwrap().into_parts();
        assert_eq!(head.headers["x-content-type-options"], "nosniff", "{path}");
        assert_eq!(head.headers["cache-control"], "no-store", "{path}");
        Answer { status: head.status.as_u16(), headers: head.headers, text: body.read_to_string().unwrap() }
    }

    /// `line` is a method and a path. A body of `null` is none.
    pub fn call(&self, line: &str, body: Json) -> Answer {
        let (method, path) = line.split_once(' ').unwrap();
        let answer = match &body {
            Json::Null => self.send(method, path, None, ""),
            body => self.send(method, path, Some(JSON), &body.to_string()),
        };
        let operation = self.operation(method, path);
        self.called.borrow_mut().insert(operation["operationId"].as_str().unwrap().to_owned());
        if answer.status == 200 && !body.is_null() {
            let schema = &operation["requestBody"]["content"][JSON]["schema"];
            assert!(self.fits(&body, schema), "the request of {line} is not as documented: {body}");
        }
        let response = &operation["responses"][if answer.status == 200 { "200" } else { "default" }];
        let schema = &response["content"][answer.headers["content-type"].to_str().unwrap()]["schema"];
        for value in answer.lines() {
            assert!(self.fits(&value, schema), "the reply to {line} is not as documented: {value}");
        }
        answer
    }

    #[track_caller]
    pub fn ok(&self, line: &str, body: Json) -> Json {
        let answer = self.call(line, body);
        assert_eq!(answer.status, 200, "{line}: {}", answer.text);
        answer.json()
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Json {
        self.ok(&format!("GET {path}"), Json::Null)
    }

    fn operation(&self, method: &str, path: &str) -> &Json {
        let segments: Vec<&str> = path.split('?').next().unwrap().split('/').collect();
        let matches = |template: &str| {
            template.split('/').count() == segments.len()
                && template.split('/').zip(&segments).all(|(wanted, given)| wanted.starts_with('{') || wanted == *given)
        };
        let mut paths = self.document["paths"].as_object().unwrap().iter();
        let (_, operations) = paths.find(|(template, _)| matches(template)).expect("the path is documented");
        &operations[method.to_lowercase()]
    }

    pub fn resolve(&self, reference: &str) -> &Json {
        let found = self.document.pointer(reference.trim_start_matches('#'));
        found.filter(|schema| schema.is_object()).unwrap_or_else(|| panic!("{reference} leads nowhere"))
    }

    /// Knows as much of JSON Schema as the document uses.
    fn fits(&self, value: &Json, schema: &Json) -> bool {
        if let Some(reference) = schema["$ref"].as_str() {
            return self.fits(value, self.resolve(reference));
        } else if let Some(choices) = schema["anyOf"].as_array() {
            return choices.iter().any(|choice| self.fits(value, choice));
        }
        let types = schema["type"].as_array().map_or(std::slice::from_ref(&schema["type"]), Vec::as_slice);
        let allows = |name: &str| types.iter().any(|allowed| allowed.as_str() == Some(name));
        let member_fits = |(name, member): (&String, &Json)| {
            self.fits(member, schema["properties"].get(name).unwrap_or(&schema["additionalProperties"]))
        };
        match value {
            Json::Null => allows("null"),
            Json::Bool(_) => allows("boolean"),
            Json::Number(number) => allows("number") || (allows("integer") && !number.is_f64()),
            Json::String(_) => allows("string") && schema["enum"].as_array().is_none_or(|names| names.contains(value)),
            Json::Array(items) => allows("array") && items.iter().all(|item| self.fits(item, &schema["items"])),
            Json::Object(members) => allows("object") && members.iter().all(member_fits),
        }
    }
}
