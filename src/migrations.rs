//! Stockroom's migrations as files, for a host that keeps all its migrations in one folder.
//!
//! [`migrate`](crate::InventoryRepository::migrate) and the diesel CLI record the same versions, so
//! either can follow the other. `stockroom export-migrations` writes these files.
//!
//! ```
//! use stockroom::migrations::Backend;
//!
//! let backend = Backend::of("postgres://localhost/shop")?;
//! assert!(backend.migrations()[0].up.contains("CREATE TABLE stockroom_items"));
//! # Ok::<(), stockroom::Error>(())
//! ```

use crate::Result;
use crate::db::url::{self, Target};

/// A kind of database with migrations of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Backend {
    /// PostgreSQL.
    Postgres,
    /// MySQL and MariaDB.
    Mysql,
    /// SQLite.
    Sqlite,
}

/// One migration, in the layout of the diesel CLI.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Migration {
    /// The name of its folder, which sorts before any that starts with a date.
    pub name: &'static str,
    /// The text of `up.sql`.
    pub up: &'static str,
    /// The text of `down.sql`.
    pub down: &'static str,
}

/// Diesel's embedded migrations do not give their SQL back.
macro_rules! files {
    ($backend:literal) => {
        files!($backend, [
            "00000000000000-stockroom-001_create_tables",
            "00000000000000-stockroom-002_add_feed_and_pruning",
            "00000000000000-stockroom-003_add_kits_and_limits",
            "00000000000000-stockroom-004_add_allocations_and_counts",
            "00000000000000-stockroom-005_add_levels_view"
        ])
    };
    ($backend:literal, [$($name:literal),+]) => {
        &[$(Migration {
            name: $name,
            up: include_str!(concat!("../migrations/", $backend, "/", $name, "/up.sql")),
            down: include_str!(concat!("../migrations/", $backend, "/", $name, "/down.sql")),
        }),+]
    };
}

impl Backend {
    /// The backend that `url` names. It does not connect, and needs no feature.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidInput`](crate::Error::InvalidInput) for a malformed URL.
    pub fn of(url: impl AsRef<str>) -> Result<Self> {
        Ok(match url::parse(url.as_ref())? {
            Target::Postgres(_) => Self::Postgres,
            Target::Mysql(_) | Target::Mariadb(_) => Self::Mysql,
            Target::SqliteFile(_) | Target::SqliteMemory => Self::Sqlite,
        })
    }

    /// Its migrations, oldest first.
    pub fn migrations(self) -> &'static [Migration] {
        match self {
            Self::Postgres => files!("postgres"),
            Self::Mysql => files!("mysql"),
            Self::Sqlite => files!("sqlite"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Backend;

    #[test]
    fn every_migration_folder_is_listed() {
        for (backend, folder) in [
            (Backend::Postgres, "migrations/postgres"),
            (Backend::Mysql, "migrations/mysql"),
            (Backend::Sqlite, "migrations/sqlite"),
        ] {
            let entries = std::fs::read_dir(folder).unwrap();
            let mut found: Vec<_> = entries.map(|entry| entry.unwrap().file_name()).collect();
            found.sort();
            let listed: Vec<_> = backend.migrations().iter().map(|it| it.name).collect();
            assert_eq!(found, listed);
        }
    }
}
