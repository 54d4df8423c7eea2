//! Tells which database a URL names, and refuses one that would not do what it says.

use std::time::Duration;

use crate::{Error, Result};

/// The parameters that Diesel reads from a MySQL URL, and one that `connect` does.
const MYSQL_PARAMETERS: [&str; 7] =
    ["ssl_mode", "ssl_ca", "ssl_cert", "ssl_key", "unix_socket", "local_infile", "connect_timeout"];

/// Each variant has the text to give to Diesel.
#[derive(Debug, PartialEq, Eq)]
pub enum Target {
    Postgres(String),
    Mysql(String),
    Mariadb(String),
    SqliteFile(String),
    SqliteMemory,
}

pub fn parse(url: &str) -> Result<Target> {
    let unknown = |what: &str| {
        Err(Error::invalid(format!(
            "the database URL {what}; use postgres://, postgresql://, mysql://, mariadb://, \
             sqlite://, a file path or :memory:"
        )))
    };
    if let Some(uri) = url.strip_prefix("sqlite://").or(url.strip_prefix("file:")) {
        let parts = Parts::of(uri);
        return match parts.address {
            "" => unknown("is empty"),
            ":memory:" => Ok(Target::SqliteMemory),
            _ if parts.get("mode") == Some("memory") => Ok(Target::SqliteMemory),
            _ => Ok(Target::SqliteFile(format!("file:{uri}"))),
        };
    }
    match url.split_once("://") {
        Some(("postgres" | "postgresql", _)) => Ok(Target::Postgres(with_defaults(url))),
        Some(("mysql", _)) => checked_for_mysql(url).map(Target::Mysql),
        Some(("mariadb", _)) => checked_for_mysql(url).map(Target::Mariadb),
        Some((scheme, _)) if scheme.chars().all(|c| c.is_alphanumeric() || c == '+') => {
            unknown(&format!("has the unknown scheme {scheme:?}"))
        }
        // SQLite would make a file of any string, a mistyped URL with its password included.
        _ if resembles_url(url) => unknown("is malformed"),
        _ if url.is_empty() => unknown("is empty"),
        _ if url == ":memory:" => Ok(Target::SqliteMemory),
        _ => Ok(Target::SqliteFile(url.to_owned())),
    }
}

/// How long the URL allows for connecting, over all of its hosts.
pub fn connect_timeout(url: &str) -> Option<Duration> {
    let parts = Parts::of(url);
    let seconds: u32 = parts.get("connect_timeout")?.parse().ok()?;
    Some(Duration::from_secs(seconds.into()) * parts.hosts())
}

fn resembles_url(text: &str) -> bool {
    // A prefix of one letter is a Windows drive.
    let scheme = text.split_once(':').map(|(scheme, _)| scheme);
    let has_scheme =
        scheme.is_some_and(|scheme| scheme.len() > 1 && !scheme.starts_with(['/', '.']));
    // libpq also takes a list such as `host=db dbname=shop`.
    let keyword = text.split_once('=').map(|(keyword, _)| keyword.trim());
    has_scheme || keyword.is_some_and(|word| word.chars().all(|c| c.is_alphabetic() || c == '_'))
}

/// A URL, split where its query starts. General parsers refuse libpq's lists of hosts.
struct Parts<'u> {
    address: &'u str,
    query: &'u str,
}

impl<'u> Parts<'u> {
    fn of(url: &'u str) -> Self {
        // A `?` before the `@` is part of the password.
        let authority = url.split('/').nth(2).unwrap_or_default();
        let after_user = authority.find('@').and(url.find('@')).unwrap_or(0);
        match url[after_user..].find('?').map(|mark| after_user + mark) {
            Some(mark) => Self { address: &url[..mark], query: &url[mark + 1..] },
            None => Self { address: url, query: "" },
        }
    }

    fn parameters(&self) -> impl Iterator<Item = (&'u str, &'u str)> {
        let pairs = self.query.split('&').filter(|pair| !pair.is_empty());
        pairs.map(|pair| pair.split_once('=').unwrap_or((pair, "")))
    }

    fn get(&self, wanted: &str) -> Option<&'u str> {
        self.parameters().find(|(name, _)| *name == wanted).map(|(_, value)| value)
    }

    fn hosts(&self) -> u32 {
        let authority = self.address.split('/').nth(2).and_then(|all| all.rsplit('@').next());
        let lists = [authority, self.get("host"), self.get("hostaddr")].into_iter().flatten();
        lists.map(|list| list.split(',').count() as u32).max().unwrap_or(1)
    }
}

/// Diesel ignores a parameter that it does not know, even one that asks for TLS.
fn checked_for_mysql(url: &str) -> Result<String> {
    let parts = Parts::of(url);
    let Some((name, _)) = parts.parameters().find(|(name, _)| !MYSQL_PARAMETERS.contains(name))
    else {
        return Ok(url.to_owned());
    };
    // Anything else may be a piece of a password that was not escaped.
    let is_safe_to_show = !parts.query.contains('@');
    let name =
        if is_safe_to_show { format!("the parameter {name:?}") } else { "a parameter".into() };
    Err(Error::invalid(format!(
        "the MySQL driver would ignore {name} of the database URL; it knows {}. \
         Ask for TLS with ssl_mode=required, verify_ca or verify_identity",
        MYSQL_PARAMETERS.join(", ")
    )))
}

/// Adds the settings that a URL leaves out, where libpq's own would defeat a failover.
fn with_defaults(url: &str) -> String {
    let parts @ Parts { address, query } = Parts::of(url);
    let defaults = [
        // It would wait for ever, and so never try the next host of a list.
        ("connect_timeout", "3"),
        // It would take hours to notice that a host has vanished.
        ("keepalives_idle", "10"),
        ("keepalives_interval", "5"),
        ("keepalives_count", "3"),
        ("tcp_user_timeout", "25000"),
    ];
    // It would settle for a standby, whose reads are stale.
    let primary = (parts.hosts() > 1).then_some(("target_session_attrs", "read-write"));
    let missing = defaults.into_iter().chain(primary);
    let missing = missing.filter(|(name, _)| parts.get(name).is_none());
    let mut pairs: Vec<_> = missing.map(|(name, value)| format!("{name}={value}")).collect();
    pairs.extend((!query.is_empty()).then(|| query.to_owned()));
    format!("{address}?{}", pairs.join("&"))
}

#[cfg(test)]
mod tests {
    use super::with_defaults;

    #[test]
    fn a_setting_of_the_users_is_kept() {
        let url = with_defaults("postgres://ann:why?@db/shop?connect_timeout=9&sslmode=require");
        assert!(url.starts_with("postgres://ann:why?@db/shop?keepalives_idle=10&"));
        assert!(url.ends_with("&connect_timeout=9&sslmode=require"));
        assert_eq!(url.matches("connect_timeout").count(), 1);
    }

    #[test]
    fn only_a_list_of_hosts_asks_for_the_primary() {
        for (url, asks) in [
            ("postgres://db/shop", false),
            ("postgres://ann:a,b@db/shop", false),
            ("postgres://one:5432,two:5432/shop", true),
            ("postgres:///shop?host=one,two", true),
            ("postgres://one,two/shop?target_session_attrs=any", false),
        ] {
            assert_eq!(with_defaults(url).contains("read-write"), asks, "{url}");
        }
    }
}
