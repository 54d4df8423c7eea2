//! Exit codes, and what the user is told of an error.

use stockroom::Error;

use crate::output;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    /// The request was refused, or a check found a fault.
    No = 1,
    /// The code that clap uses too.
    Usage = 2,
    Failed = 3,
    OutcomeUnknown = 4,
    Interrupted = 130,
}

/// A mistake on the command line that clap cannot see.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Usage(String);

impl Usage {
    pub fn new(problem: impl Into<String>) -> Self {
        Self(problem.into())
    }
}

/// A refusal that does not come from the library.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(pub String);

/// Prints `error` with its causes, and gives its exit code.
pub fn report(error: &anyhow::Error) -> Exit {
    // The library's messages end with their causes.
    let mut causes = Vec::from_iter(error.chain().map(ToString::to_string));
    causes.dedup_by(|cause, effect| effect.ends_with(&*cause));
    // A driver's message may span lines.
    let message = causes.join(": ").replace("\n\t", " ").replace('\n', " ");
    output::note(format!("error: {message}"));
    match error.downcast_ref() {
        Some(Error::InvalidInput { .. }) => Exit::Usage,
        Some(refusal) if refusal.http_status() < 500 => Exit::No,
        Some(Error::SchemaMissing { .. }) => {
            output::note("hint: `stockroom migrate` creates them");
            Exit::Failed
        }
        Some(Error::OutcomeUnknown { key: Some(key), .. }) => {
            output::note(format!("hint: the same command with --key {key:?} settles it"));
            Exit::OutcomeUnknown
        }
        _ if error.is::<Usage>() => Exit::Usage,
        _ if error.is::<Refusal>() => Exit::No,
        _ => Exit::Failed,
    }
}
