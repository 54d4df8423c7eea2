-- A row's recorded_at is that of its first entry, so this finds the entries of a span of time.
SET @stockroom_ddl = IF(
    EXISTS (SELECT 1 FROM information_schema.statistics WHERE table_schema = DATABASE()
        AND table_name = 'stockroom_feed' AND index_name = 'stockroom_feed_time'),
    'DO 0',
    'ALTER TABLE stockroom_feed ADD INDEX stockroom_feed_time (tenant, recorded_at, last_position)');
PREPARE stockroom_ddl FROM @stockroom_ddl;
EXECUTE stockroom_ddl;

-- The part of `reserved` that is in holds of state 'allocated', which never lapse.
SET @stockroom_ddl = IF(
    EXISTS (SELECT 1 FROM information_schema.columns WHERE table_schema = DATABASE()
        AND table_name = 'stockroom_items' AND column_name = 'allocated'),
    'DO 0',
    'ALTER TABLE stockroom_items ADD COLUMN allocated bigint NOT NULL DEFAULT 0');
PREPARE stockroom_ddl FROM @stockroom_ddl;
EXECUTE stockroom_ddl;

-- Units that new sales and holds cannot have.
SET @stockroom_ddl = IF(
    EXISTS (SELECT 1 FROM information_schema.columns WHERE table_schema = DATABASE()
        AND table_name = 'stockroom_items' AND column_name = 'safety_stock'),
    'DO 0',
    'ALTER TABLE stockroom_items ADD COLUMN safety_stock bigint NOT NULL DEFAULT 0');
PREPARE stockroom_ddl FROM @stockroom_ddl;
EXECUTE stockroom_ddl;

-- The time of the latest entry that pruning has reached, in microseconds since 1970.
SET @stockroom_ddl = IF(
    EXISTS (SELECT 1 FROM information_schema.columns WHERE table_schema = DATABASE()
        AND table_name = 'stockroom_items' AND column_name = 'pruned_micros'),
    'DO 0',
    'ALTER TABLE stockroom_items ADD COLUMN pruned_micros bigint NOT NULL DEFAULT 0');
PREPARE stockroom_ddl FROM @stockroom_ddl;
EXECUTE stockroom_ddl;

-- In the ledger's new columns NULL stands for zero, so an entry without them is no larger.

-- The item's safety stock after this entry.
SET @stockroom_ddl = IF(
    EXISTS (SELECT 1 FROM information_schema.columns WHERE table_schema = DATABASE()
        AND table_name = 'stockroom_ledger' AND column_name = 'safety_stock'),
    'DO 0',
    'ALTER TABLE stockroom_ledger ADD COLUMN safety_stock bigint');
PREPARE stockroom_ddl FROM @stockroom_ddl;
EXECUTE stockroom_ddl;

-- For a count that was taken at a known time, that time in microseconds since 1970.
SET @stockroom_ddl = IF(
    EXISTS (SELECT 1 FROM information_schema.columns WHERE table_schema = DATABASE()
        AND table_name = 'stockroom_ledger' AND column_name = 'counted_micros'),
    'DO 0',
    'ALTER TABLE stockroom_ledger ADD COLUMN counted_micros bigint');
PREPARE stockroom_ddl FROM @stockroom_ddl;
EXECUTE stockroom_ddl;

-- For a hold's entry, the version of that hold's previous one for this item, if any.
SET @stockroom_ddl = IF(
    EXISTS (SELECT 1 FROM information_schema.columns WHERE table_schema = DATABASE()
        AND table_name = 'stockroom_ledger' AND column_name = 'previous_version'),
    'DO 0',
    'ALTER TABLE stockroom_ledger ADD COLUMN previous_version bigint');
PREPARE stockroom_ddl FROM @stockroom_ddl;
EXECUTE stockroom_ddl;
DEALLOCATE PREPARE stockroom_ddl;
