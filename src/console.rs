//! Serves the console: the files of `console/src`, which are part of the binary.
//!
//! They hold no data, so anyone may fetch them. The page then calls the HTTP API with its user's token.

use axum::Router;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use axum::routing::get;

/// Only the node's own files run or load, no text can become markup, and no other page can frame this one.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; \
    trusted-types 'none'";

const SCRIPT: &str = "text/javascript; charset=utf-8";

macro_rules! asset {
    ($name:literal, $media_type:expr) => {
        (concat!("/console/", $name), $media_type, include_str!(concat!("../console/src/", $name)))
    };
}

/// Each file's path, media type and text.
const FILES: &[(&str, &str, &str)] = &[
    ("/", "text/html; charset=utf-8", include_str!("../console/src/index.html")),
    asset!("icon.svg", "image/svg+xml"),
    asset!("style.css", "text/css; charset=utf-8"),
    asset!("api.js", SCRIPT),
    asset!("dom.js", SCRIPT),
    asset!("format.js", SCRIPT),
    asset!("hits.js", SCRIPT),
    asset!("jobs.js", SCRIPT),
    asset!("json.js", SCRIPT),
    asset!("main.js", SCRIPT),
    asset!("reshape.js", SCRIPT),
    asset!("search.js", SCRIPT),
    asset!("shards.js", SCRIPT),
    asset!("watch.js", SCRIPT),
];

pub(crate) fn router() -> Router {
    FILES.iter().fold(Router::new(), |router, &(path, media_type, text)| {
        let headers = [
            (CONTENT_TYPE, media_type),
            (CONTENT_SECURITY_POLICY, POLICY),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (REFERRER_POLICY, "no-referrer"),
            // An upgraded node must not be used with the scripts of the one before.
            (CACHE_CONTROL, "no-cache"),
        ];
        router.route(path, get(move || std::future::ready((headers.clone(), text))))
    })
}
