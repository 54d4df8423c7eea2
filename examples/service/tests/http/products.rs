//! Who gets which cached answer.

use std::thread;

use jwt_compact::alg::{Hs256, Hs256Key};
use jwt_compact::{AlgorithmExt, Claims, Header};
use serde_json::{Value, json};

use crate::rig::{SECRET, Service, staff, token};

#[test]
fn nobody_sees_the_prices_of_another_tenant_scope_or_price_list() {
    let cached = Service::on(":memory:", &[]);
    let uncached = Service::on(":memory:", &["--no-cache"]);
    let readers = [
        token(&["acme", "buyer"]),
        token(&["globex", "buyer"]),
        token(&["acme", "buyer", "--scope", "wholesale"]),
        token(&["acme", "buyer", "--price-list", "2"]),
    ];
    let mut seen = Vec::new();
    for reader in &readers {
        let cents = uncached.ask("GET /products/mug", reader).json()["cents"].clone();
        assert!(!seen.contains(&cents));
        seen.push(cents);
    }
    for status in ["prices; fwd=miss", "prices; hit"] {
        for (reader, cents) in readers.iter().zip(&seen) {
            let claims = [("x-tenant", "globex"), ("x-scope", "wholesale")];
            let answer = cached.send("GET /products/mug", reader, &claims, Value::Null);
            assert_eq!(&answer.json()["cents"], cents);
            assert_eq!(answer.header("cache-status"), status);
            assert!(answer.header("cache-control").starts_with("private"));
        }
    }
    let colleague = cached.ask("GET /products/mug", &staff());
    assert_eq!(colleague.header("cache-status"), "prices; hit");
}

#[test]
fn tenants_have_their_own_stock() {
    let (service, globex) = (Service::on(":memory:", &[]), token(&["globex", "buyer"]));
    service.stock_tickets(&staff(), 10);
    assert_eq!(service.available(&staff()), 10);
    assert_eq!(service.available(&globex), 0);
    assert_eq!(service.buy("/orders", &globex, "k", 1).status, 404);
}

#[test]
fn a_stampede_reaches_the_catalogue_once() {
    let service = Service::on(":memory:", &["--catalogue-latency", "200"]);
    let reader = staff();
    thread::scope(|scope| {
        for _ in 0..32 {
            scope.spawn(|| assert_eq!(service.ask("GET /products/mug", &reader).status, 200));
        }
    });
    assert_eq!(service.metric("catalogue_requests_total"), 1);
}

#[test]
fn only_a_signed_and_current_token_is_accepted() {
    let service = Service::on(":memory:", &[]);
    let sign_for = |audience: Value, secret: &str, expiry: Option<i64>| {
        let caller = json!({ "aud": audience, "tenant": "acme", "sub": "buyer", "scope": "", "price_list": 1 });
        let mut claims = Claims::new(caller);
        claims.expiration = expiry.and_then(chrono::DateTime::from_timestamp_secs);
        let key = Hs256Key::new(secret);
        Hs256.token(&Header::empty(), &claims, &key).unwrap()
    };
    let sign = |secret, expiry| sign_for(json!("stockroom-service"), secret, expiry);
    let (past, future) = (Some(1_000_000_000), Some(10_000_000_000));
    for (token, status) in [
        (sign(SECRET, future), 200),
        (sign_for(json!(["billing", "stockroom-service"]), SECRET, future), 200),
        (sign_for(json!("billing"), SECRET, future), 401),
        (sign_for(Value::Null, SECRET, future), 401),
        (sign(SECRET, past), 401),
        (sign(SECRET, None), 401),
        (sign("another secret", future), 401),
        ("nonsense".to_owned(), 401),
        (String::new(), 401),
    ] {
        assert_eq!(service.ask("GET /products/mug", &token).status, status);
    }
    let lower_case = format!("bearer {}", sign(SECRET, future));
    assert_eq!(
        service
            .send("GET /products/mug", "", &[("authorization", &lower_case)], Value::Null)
            .status,
        200
    );
}

#[test]
fn the_terms_are_public_and_vary_by_language() {
    let service = Service::on(":memory:", &[]);
    let english = service.ask("GET /terms", "");
    let german = service.send("GET /terms", "", &[("accept-language", "de")], Value::Null);
    assert_ne!(english.text, german.text);
    assert!(german.header("cache-control").starts_with("public"));
    assert_eq!(german.header("vary"), "Accept-Language");
}
