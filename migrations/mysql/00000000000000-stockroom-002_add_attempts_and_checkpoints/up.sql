-- These rewrite nothing, but each needs its table to itself for a moment.
-- DDL is not transactional here, and MySQL has no ADD COLUMN IF NOT EXISTS. Looking first lets an
-- interrupted run be repeated.

-- The ledger has been added up to checked_version, and an audit goes on from there. The other two
-- say what it came to, and how many versions had no entry.
SET @stockroom_ddl = IF(
    EXISTS (SELECT 1 FROM information_schema.columns WHERE table_schema = DATABASE()
        AND table_name = 'stockroom_items' AND column_name = 'checked_version'),
    'DO 0',
    'ALTER TABLE stockroom_items
        ADD COLUMN checked_version bigint NOT NULL DEFAULT 0,
        ADD COLUMN checked_stock bigint NOT NULL DEFAULT 0,
        ADD COLUMN checked_gaps bigint NOT NULL DEFAULT 0');
PREPARE stockroom_ddl FROM @stockroom_ddl;
EXECUTE stockroom_ddl;

-- A random number for each commit, by which a writer whose reply was lost knows its own entries.
SET @stockroom_ddl = IF(
    EXISTS (SELECT 1 FROM information_schema.columns WHERE table_schema = DATABASE()
        AND table_name = 'stockroom_ledger' AND column_name = 'attempt'),
    'DO 0',
    'ALTER TABLE stockroom_ledger ADD COLUMN attempt bigint');
PREPARE stockroom_ddl FROM @stockroom_ddl;
EXECUTE stockroom_ddl;
DEALLOCATE PREPARE stockroom_ddl;
