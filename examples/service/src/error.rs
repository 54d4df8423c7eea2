//! Errors as HTTP responses.

use std::convert::Infallible;

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::json;
use stockroom::{Error, cache};

pub type Result<T> = std::result::Result<T, Problem>;

pub struct Problem {
    status: StatusCode,
    detail: String,
}

impl Problem {
    pub fn new(status: StatusCode, detail: impl ToString) -> Self {
        let detail = detail.to_string();
        Self { status, detail }
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::InvalidInput { .. } => StatusCode::BAD_REQUEST,
            Error::NotFound { .. } => StatusCode::NOT_FOUND,
            Error::InsufficientStock { .. }
            | Error::AlreadyExists { .. }
            | Error::Backordered { .. }
            | Error::ExceedsOrder { .. }
            | Error::ItemHeld { .. } => StatusCode::CONFLICT,
            // It can be retried, but the service is not busy: the order's payment has yet to come.
            Error::NotSoldYet { .. } => StatusCode::CONFLICT,
            Error::HoldClosed { .. }
            | Error::PositionPruned { .. }
            | Error::PositionLost { .. } => StatusCode::GONE,
            Error::Conflict { .. } => StatusCode::PRECONDITION_FAILED,
            Error::KeyReused { .. } => StatusCode::UNPROCESSABLE_ENTITY,
            Error::OutcomeUnknown { .. } => StatusCode::GATEWAY_TIMEOUT,
            _ if error.is_retryable() => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        // What the database said is for the log, not for the client. Overload is only counted.
        if status.is_server_error() && !matches!(error, Error::Overloaded { .. }) {
            eprintln!("{error}");
        }
        match status.as_u16() {
            503 => Self::new(status, "the service is busy; repeat the request"),
            504 => Self::new(status, "the outcome is unknown; repeat the request"),
            500 => Self::new(status, "the request failed"),
            _ => Self::new(status, error),
        }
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
        let body = Json(json!({ "error": self.detail }));
        (self.status, no_store, advice, body).into_response()
    }
}
