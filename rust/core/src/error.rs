//! The one error type: a kind for programs and a message for people.

use std::{fmt, io, path::Path};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// No node, function, attribute or variable has the name.
    NotFound,
    /// An edit or argument was refused; nothing changed.
    Invalid,
    /// The bytes are damaged or are not what they should be.
    Format,
    /// The input or result is past a stated limit.
    Limit,
    /// The operating system refused.
    Io(io::ErrorKind),
}

#[derive(Clone, Debug)]
pub struct Error(Box<(ErrorKind, String)>);

impl Error {
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new((kind, message.into())))
    }

    /// A failed read or write of `path`.
    pub fn io(path: &Path, cause: io::Error) -> Self {
        Self::from(cause).within(path.display())
    }

    /// A missing name, with the nearest of the `known` ones.
    pub fn not_found<'a>(what: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        let nearest = nearest_names(name, known).iter().map(|n| format!("'{n}'")).collect::<Vec<_>>();
        let hint =
            if nearest.is_empty() { String::new() } else { format!("; nearest: {}", nearest.join(", ")) };
        Self::new(ErrorKind::NotFound, format!("no {what} named '{name}'{hint}"))
    }

    /// Puts the place of the fault (a file, a function, a node) in front of the message.
    pub fn within(self, place: impl fmt::Display) -> Self {
        Self::new(self.kind(), format!("{place}: {self}"))
    }

    pub fn kind(&self) -> ErrorKind {
        self.0.0
    }
}

/// Ranks by shared prefix and suffix first, as edit distance is too slow for a million names.
fn nearest_names<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
    const SHORTLIST: usize = 64;
    const LONGEST_COMPARED: usize = 512;
    let shared_ends = |other: &str| {
        let same = |(a, b): &(u8, u8)| a.eq_ignore_ascii_case(b);
        name.bytes().zip(other.bytes()).take_while(same).count()
            + name.bytes().rev().zip(other.bytes().rev()).take_while(same).count()
    };
    let comparable = known.into_iter().filter(|other| other.len().max(name.len()) <= LONGEST_COMPARED);
    let mut shortlist: Vec<_> = comparable.map(|n| (std::cmp::Reverse(shared_ends(n)), n.len(), n)).collect();
    if shortlist.len() > SHORTLIST {
        shortlist.select_nth_unstable(SHORTLIST);
        shortlist.truncate(SHORTLIST);
    }
    let score = |other: &str| {
        let last_part = other.rsplit('/').next().unwrap_or(other);
        let likeness =
            |text: &str| strsim::normalized_damerau_levenshtein(&name.to_lowercase(), &text.to_lowercase());
        likeness(other).max(0.9 * likeness(last_part))
    };
    let mut scored: Vec<_> = shortlist.iter().map(|&(.., n)| (score(n), n)).filter(|s| s.0 >= 0.45).collect();
    scored.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(b.1)));
    scored.into_iter().take(3).map(|(_, n)| n).collect()
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.1)
    }
}

impl std::error::Error for Error {}

impl From<io::Error> for Error {
    fn from(cause: io::Error) -> Self {
        Self::new(ErrorKind::Io(cause.kind()), cause.to_string())
    }
}

impl From<prost::DecodeError> for Error {
    fn from(cause: prost::DecodeError) -> Self {
        Self::new(ErrorKind::Format, cause.to_string())
    }
}

/// `error!(Invalid, "node '{name}' ...")` builds an [`Error`] of that kind.
#[macro_export]
macro_rules! error {
    ($kind:ident, $($message:tt)*) => {
        $crate::Error::new($crate::ErrorKind::$kind, format!($($message)*))
    };
}

/// Returns [`error!`] from the enclosing function.
#[macro_export]
macro_rules! bail {
    ($($arguments:tt)*) => {
        return Err($crate::error!($($arguments)*))
    };
}
