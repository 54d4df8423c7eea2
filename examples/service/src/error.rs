//! Errors as HTTP responses.

use std::convert::Infallible;

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};
use stockroom::{Error, ErrorKind, cache};

pub type Result<T> = std::result::Result<T, Problem>;

pub struct Problem {
    pub status: StatusCode,
    body: Value,
}

impl Problem {
    pub fn new(status: StatusCode, message: impl ToString) -> Self {
        Self { status, body: json!({ "message": message.to_string() }) }
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let status =
            StatusCode::from_u16(error.http_status()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        // What the database said is in the text, and not in the JSON. Overload is only counted.
        if status.is_server_error() && error.kind() != ErrorKind::Overloaded {
            eprintln!("{error}");
        }
        Self { status, body: json!(error) }
    }
}

impl From<cache::Error<Infallible>> for Problem {
    fn from(error: cache::Error<Infallible>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, error)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let advice = match self.status.as_u16() {
            401 => Some([(header::WWW_AUTHENTICATE, "Bearer")]),
            503 | 504 => Some([(header::RETRY_AFTER, "1")]),
            _ => None,
        };
        let no_store = [(header::CACHE_CONTROL, "no-store")];
        (self.status, no_store, advice, Json(self.body)).into_response()
    }
}
