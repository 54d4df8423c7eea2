-- The ledger has been added up to this version. An audit goes on from there.
ALTER TABLE stockroom_items ADD COLUMN checked_version integer NOT NULL DEFAULT 0;
-- What it came to, and how many versions had no entry.
ALTER TABLE stockroom_items ADD COLUMN checked_stock integer NOT NULL DEFAULT 0;
ALTER TABLE stockroom_items ADD COLUMN checked_gaps integer NOT NULL DEFAULT 0;

-- A random number for each commit, by which a writer whose reply was lost knows its own entries.
ALTER TABLE stockroom_ledger ADD COLUMN attempt integer;
