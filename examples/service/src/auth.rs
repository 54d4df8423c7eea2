//! Who is calling. Tenant, scopes and price list come from a signed token and from nowhere else.

use std::env::{self, VarError};
use std::sync::Arc;

use anyhow::ensure;
use axum::extract::FromRequestParts;
use axum::http::{StatusCode, request::Parts};
use chrono::TimeDelta;
use headers::authorization::Bearer;
use headers::{Authorization, HeaderMapExt};
use jwt_compact::alg::{Hs256, Hs256Key};
use jwt_compact::{AlgorithmExt, Claims, Header, TimeOptions, UntrustedToken};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Shop;
use crate::error::{Problem, Result};

const SECRET_BYTES: usize = 32;

/// Other services may share the secret, and their tokens must not pass here.
const AUDIENCE: &str = "stockroom-service";

/// The claims of a verified token.
#[derive(Clone, Serialize, Deserialize, clap::Args)]
pub struct Caller {
    /// The shop
    pub tenant: String,
    /// The customer or the member of staff
    #[serde(rename = "sub")]
    pub user: String,
    /// Separated by spaces: "stock" to manage items, "wholesale" for trade prices
    #[arg(long, default_value = "")]
    pub scope: String,
    /// The version of the price list that applies to this user
    #[arg(long, default_value_t = 1)]
    pub price_list: u32,
}

#[derive(Serialize, Deserialize)]
struct Addressed {
    /// A name, or a list of them.
    aud: Value,
    #[serde(flatten)]
    caller: Caller,
}

impl Caller {
    pub fn scopes(&self) -> impl Iterator<Item = &str> {
        self.scope.split(' ')
    }

    pub fn require(&self, scope: &str) -> Result<()> {
        if self.scopes().any(|granted| granted == scope) {
            return Ok(());
        }
        let detail = format!("the token lacks the scope {scope:?}");
        Err(Problem::new(StatusCode::FORBIDDEN, detail))
    }
}

impl FromRequestParts<Arc<Shop>> for Caller {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, shop: &Arc<Shop>) -> Result<Self> {
        let token = request.headers.typed_get::<Authorization<Bearer>>();
        let unauthorized = |detail| Problem::new(StatusCode::UNAUTHORIZED, detail);
        let token = token.ok_or_else(|| unauthorized("send a bearer token".to_owned()))?;
        let caller = shop.tokens.verify(token.token());
        caller.map_err(|error| unauthorized(format!("the token is not valid: {error}")))
    }
}

/// Signs and verifies JSON web tokens.
pub struct Tokens(Hs256Key);

impl Tokens {
    pub fn from_environment() -> anyhow::Result<Option<Self>> {
        let secret = match env::var("TOKEN_SECRET") {
            Ok(secret) => secret,
            Err(VarError::NotPresent) => return Ok(None),
            Err(VarError::NotUnicode(_)) => anyhow::bail!("TOKEN_SECRET is not UTF-8"),
        };
        ensure!(
            secret.len() >= SECRET_BYTES,
            "TOKEN_SECRET must have at least {SECRET_BYTES} bytes"
        );
        Ok(Some(Self(Hs256Key::new(secret))))
    }

    /// Makes up a secret that nobody learns, and prints one token to try the service with.
    pub fn for_this_run() -> anyhow::Result<Self> {
        let mut secret = [0; SECRET_BYTES];
        getrandom::fill(&mut secret)?;
        let tokens = Self(Hs256Key::new(secret));
        let token = tokens.issue(Caller {
            tenant: "demo".into(),
            user: "demo".into(),
            scope: "stock".into(),
            price_list: 1,
        })?;
        println!("export TOKEN={token}");
        Ok(tokens)
    }

    pub fn issue(&self, caller: Caller) -> anyhow::Result<String> {
        let claims = Claims::new(Addressed { aud: AUDIENCE.into(), caller })
            .set_duration(&TimeOptions::default(), TimeDelta::hours(1));
        Ok(Hs256.token(&Header::empty(), &claims, &self.0)?)
    }

    fn verify(&self, token: &str) -> anyhow::Result<Caller> {
        let token = UntrustedToken::new(token)?;
        let (_, claims) = Hs256.validator(&self.0).validate(&token)?.into_parts();
        let now = TimeOptions::default();
        claims.validate_expiration(&now)?;
        if claims.not_before.is_some() {
            claims.validate_maturity(&now)?;
        }
        let Addressed { aud, caller } = claims.custom;
        let audience = aud.as_array().map_or(std::slice::from_ref(&aud), Vec::as_slice);
        ensure!(audience.iter().any(|it| it == AUDIENCE), "it is meant for another service");
        Ok(caller)
    }
}
