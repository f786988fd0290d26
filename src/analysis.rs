//! Showing what a parser makes of a text.

use concord_fts::Parser;
use concord_proto::v1::{Analysis, AnalyzedToken, Span};

use crate::{Error, Result};

const TEXT_BYTES_MAX: usize = 64 << 10;

/// The tokens that an index with this parser holds for a text. An empty name means `standard`.
pub fn analyze(parser: &str, text: &str) -> Result<Analysis> {
    let parser =
        if parser.is_empty() { Parser::Standard } else { Parser::from_name(parser).map_err(Error::invalid)? };
    if text.len() > TEXT_BYTES_MAX {
        return Err(Error::invalid(format!("the text is {} bytes, and the limit is {TEXT_BYTES_MAX}", text.len())));
    }
    let mut tokens = Vec::new();
    parser.analyze(text, |token| {
        let span = Some(Span { start: token.source.start as u32, end: token.source.end as u32 });
        tokens.push(AnalyzedToken {
            text: String::from_utf8_lossy(token.text).into_owned(),
            span,
            joined: token.joined,
        });
    });
    Ok(Analysis { tokens })
}
