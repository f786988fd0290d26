//! The short spellings of a search's parts, which the command line and HTTP share.

use std::str::FromStr;

use crate::v1::{CountBy, SearchColumn, SortColumn};

/// A name, and the number after `mark` if there is one.
fn name_and_number<N: FromStr>(text: &str, mark: char) -> Result<(String, Option<N>), N::Err> {
    let (name, number) = text.split_once(mark).map_or((text, None), |(name, number)| (name, Some(number)));
    Ok((name.trim().to_owned(), number.map(str::parse).transpose()?))
}

/// Reads `title` or `title^2`.
impl FromStr for SearchColumn {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (name, weight) = name_and_number::<f64>(text, '^').map_err(|_| "a weight is a number, as in title^2")?;
        Ok(Self { name, weight })
    }
}

/// Reads `year` or `year:20`.
impl FromStr for CountBy {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (column, limit) = name_and_number::<u32>(text, ':').map_err(|_| "a limit is a number, as in year:20")?;
        Ok(Self { column, limit })
    }
}

/// Reads `year`, `year:asc` or `year:desc`.
impl FromStr for SortColumn {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (name, direction) = text.trim().split_once([':', ' ']).unwrap_or((text.trim(), "asc"));
        match &direction.trim().to_lowercase()[..] {
            known @ ("asc" | "desc") => Ok(Self { name: name.to_owned(), descending: known == "desc" }),
            _ => Err("a direction is asc or desc, as in year:desc"),
        }
    }
}
