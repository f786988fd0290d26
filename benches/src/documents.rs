//! Rows, and the files that they come from and go to.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, BufWriter, Read, Write};
use std::path::Path;

use anyhow::{Context, Result};
use concord::api::Row;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

const DICTIONARIES: [&str; 2] = ["gcide", "wn"];
const BASE_64: &str = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

#[derive(Clone, Serialize, Deserialize)]
pub struct Document {
    pub id: i64,
    pub title: Option<String>,
    pub body: Option<String>,
}

impl Document {
    pub fn texts(&self) -> [Option<&str>; 2] {
        [self.title.as_deref(), self.body.as_deref()]
    }

    pub fn into_row(self) -> Row {
        Row::new().with("id", self.id).with("title", self.title).with("body", self.body)
    }
}

/// The rows of a file of JSON Lines, which may be xz-compressed.
pub fn read(path: &Path) -> Result<impl Iterator<Item = Result<Document>> + use<>> {
    let file = File::open(path).with_context(|| path.display().to_string())?;
    let input: Box<dyn Read> = if path.extension().is_some_and(|extension| extension == "xz") {
        Box::new(liblzma::read::XzDecoder::new_multi_decoder(file))
    } else {
        Box::new(file)
    };
    let parse = |line: std::io::Result<String>| -> Result<Document> {
        serde_json::from_str(&line?).context("a row of the corpus needs id, title and body")
    };
    Ok(BufReader::with_capacity(1 << 20, input).lines().map(parse))
}

/// A file of JSON Lines. It is synced, so that writing it back does not slow a load.
pub fn write(documents: impl Iterator<Item = Document>) -> Result<NamedTempFile> {
    let file = NamedTempFile::with_suffix(".jsonl")?;
    let mut writer = BufWriter::with_capacity(1 << 20, file.as_file());
    for document in documents {
        serde_json::to_writer(&mut writer, &document)?;
        writer.write_all(b"\n")?;
    }
    writer.flush()?;
    drop(writer);
    file.as_file().sync_all()?;
    Ok(file)
}

/// A row for each entry of the dictd dictionaries in `folder`, with its first headword as the title.
pub fn read_dictionaries(folder: &Path) -> Result<Vec<Document>> {
    let mut documents = Vec::new();
    for name in DICTIONARIES {
        let read = |extension: &str| {
            let path = folder.join(format!("{name}.{extension}"));
            fs::read(&path).with_context(|| format!("{}, of Debian's dict-{name}", path.display()))
        };
        let (index, compressed, mut text) = (read("index")?, read("dict.dz")?, Vec::new());
        flate2::read::GzDecoder::new(&compressed[..]).read_to_end(&mut text)?;
        for (title, entry) in entries(&String::from_utf8_lossy(&index), &text).context("a damaged dictionary")? {
            let body = String::from_utf8_lossy(entry).split_whitespace().collect::<Vec<_>>().join(" ");
            documents.push(Document { id: documents.len() as i64 + 1, title: Some(title), body: Some(body) });
        }
    }
    Ok(documents)
}

/// Each line of the index has a headword, and its entry's offset and length. Headwords may share an entry.
fn entries<'t>(index: &str, text: &'t [u8]) -> Option<Vec<(String, &'t [u8])>> {
    let number = |digits: &str| digits.chars().try_fold(0, |sum: usize, digit| Some(sum * 64 + BASE_64.find(digit)?));
    let mut entries = BTreeMap::new();
    // These describe the dictionary itself.
    for line in index.lines().filter(|line| !line.starts_with("00-")) {
        let mut fields = line.split('\t');
        let (headword, offset, length) = (fields.next()?, number(fields.next()?)?, number(fields.next()?)?);
        entries.entry(offset).or_insert((headword.to_owned(), text.get(offset..offset + length)?));
    }
    Some(entries.into_values().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dictionary_has_a_row_for_each_entry() {
        let text = format!("{:64}kettlepot", "about");
        let found = entries("00-info\tA\tF\ncauldron\tBG\tD\nkettle\tBA\tG\npot\tBG\tD\n", text.as_bytes());
        assert_eq!(found, Some(vec![("kettle".to_owned(), &b"kettle"[..]), ("cauldron".to_owned(), &b"pot"[..])]));
        assert_eq!(entries("kettle\tBA\tZ\n", text.as_bytes()), None);
    }
}
