-- These rewrite nothing, but each needs its table to itself for a moment. Sales queue behind that
-- wait, so it is kept short. If it times out, run the migration again.
SET LOCAL lock_timeout = '500ms';

ALTER TABLE stockroom_items
    -- The ledger has been added up to this version. An audit goes on from there.
    ADD COLUMN checked_version bigint NOT NULL DEFAULT 0,
    -- What it came to, and how many versions had no entry.
    ADD COLUMN checked_stock bigint NOT NULL DEFAULT 0,
    ADD COLUMN checked_gaps bigint NOT NULL DEFAULT 0;

-- A random number for each commit, by which a writer whose reply was lost knows its own entries.
ALTER TABLE stockroom_ledger ADD COLUMN attempt bigint;
