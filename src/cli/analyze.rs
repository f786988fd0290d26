//! `concord analyze`.

use anyhow::Result;
use concord::api::AnalyzedToken;
use serde_json::{Value as Json, json};

use super::output::{Output, printable, table};

pub const PARSER_HELP: &str = "standard, english, multilingual, ngram, or ngram(SIZE)";

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(allow_hyphen_values = true)]
    text: String,
    #[arg(long, default_value = "standard", help = PARSER_HELP)]
    parser: String,
}

impl Arguments {
    pub fn run(self, output: Output) -> Result<()> {
        let tokens = concord::analyze(&self.parser, &self.text)?.tokens;
        let span = |token: &AnalyzedToken| token.span.map_or(0..0, |span| span.start as usize..span.end as usize);
        let object = |token: &AnalyzedToken| json!({ "token": token.text, "start": span(token).start, "end": span(token).end, "joined": token.joined });
        let row = |token: &AnalyzedToken| {
            vec![printable(&token.text), printable(&self.text[span(token)]), format!("{:?}", span(token))]
        };
        let objects: Json = tokens.iter().map(object).collect();
        output.print(json!({ "tokens": objects }), || table(["token", "from", "bytes"], tokens.iter().map(row)))
    }
}
