-- The ledger is neither rewritten nor scanned, and is locked only at the very end.
-- DDL is not transactional here, and MySQL has no ADD COLUMN IF NOT EXISTS. Looking first lets an
-- interrupted run be repeated.

-- Every write of the previous release names this column, and so fails instead of bypassing the feed.
SET @stockroom_ddl = IF(
    EXISTS (SELECT 1 FROM information_schema.columns WHERE table_schema = DATABASE()
        AND table_name = 'stockroom_items' AND column_name = 'last_count_version'),
    'DO 0',
    'ALTER TABLE stockroom_items RENAME COLUMN counted_version TO last_count_version');
PREPARE stockroom_ddl FROM @stockroom_ddl;
EXECUTE stockroom_ddl;

-- The ledger has been added up to checked_version, and an audit goes on from there. The next two
-- say what it came to, and how many versions had no entry. The last counts their writes: Galera
-- sees a conflict only if a row really changes.
SET @stockroom_ddl = IF(
    EXISTS (SELECT 1 FROM information_schema.columns WHERE table_schema = DATABASE()
        AND table_name = 'stockroom_items' AND column_name = 'checked_version'),
    'DO 0',
    'ALTER TABLE stockroom_items
        ADD COLUMN checked_version bigint NOT NULL DEFAULT 0,
        ADD COLUMN checked_stock bigint NOT NULL DEFAULT 0,
        ADD COLUMN checked_gaps bigint NOT NULL DEFAULT 0,
        ADD COLUMN checkpoints bigint NOT NULL DEFAULT 0');
PREPARE stockroom_ddl FROM @stockroom_ddl;
EXECUTE stockroom_ddl;

-- The item's version at the hold's last entry. Zero if that was before the feed.
SET @stockroom_ddl = IF(
    EXISTS (SELECT 1 FROM information_schema.columns WHERE table_schema = DATABASE()
        AND table_name = 'stockroom_holds' AND column_name = 'version'),
    'DO 0',
    'ALTER TABLE stockroom_holds ADD COLUMN version bigint NOT NULL DEFAULT 0');
PREPARE stockroom_ddl FROM @stockroom_ddl;
EXECUTE stockroom_ddl;

-- A hold's state becomes 'lapsed' when its lapse is in the ledger. These were there before the feed.
UPDATE (
    SELECT h.order_key, h.tenant FROM stockroom_holds h JOIN stockroom_items i ON i.id = h.item_id
    WHERE h.state = 'open' GROUP BY h.order_key, h.tenant
    HAVING MAX(CASE WHEN h.held > 0 AND h.expires_at > i.lapsed_through THEN 1 ELSE 0 END) = 0
) settled STRAIGHT_JOIN stockroom_holds h USING (order_key, tenant) SET h.state = 'lapsed';

SET @stockroom_ddl = IF(
    EXISTS (SELECT 1 FROM information_schema.statistics WHERE table_schema = DATABASE()
        AND table_name = 'stockroom_holds' AND index_name = 'stockroom_holds_due'),
    'DO 0',
    'ALTER TABLE stockroom_holds ADD INDEX stockroom_holds_due (state, expires_at)');
PREPARE stockroom_ddl FROM @stockroom_ddl;
EXECUTE stockroom_ddl;

-- Commits whose entries have no positions in the feed yet: one row for each tenant of a commit.
CREATE TABLE IF NOT EXISTS stockroom_pending (
    -- Drawn while the commit has its items locked, so it follows each item's versions.
    id bigint NOT NULL AUTO_INCREMENT,
    entries bigint NOT NULL,
    tenant varbinary(255) NOT NULL,
    -- The entries in their order, as 'ITEM_ID:FIRST_VERSION-LAST_VERSION' with spaces between.
    -- Empty for the purge of the tenant, which counts as one entry.
    runs mediumblob NOT NULL,
    PRIMARY KEY (id)
) ENGINE = InnoDB, ROW_FORMAT = DYNAMIC;

-- The same rows, once a reader has given their entries consecutive positions.
CREATE TABLE IF NOT EXISTS stockroom_feed (
    -- Negative for an item's entries from before the feed, which only pruning reads.
    last_position bigint NOT NULL,
    entries bigint NOT NULL,
    -- A random number. It tells a position from the same one, given out again after a failover.
    tag bigint NOT NULL,
    recorded_at datetime(6) NOT NULL DEFAULT (UTC_TIMESTAMP(6)),
    tenant varbinary(255) NOT NULL,
    runs mediumblob NOT NULL,
    PRIMARY KEY (last_position),
    INDEX stockroom_feed_tenant (tenant, last_position)
) ENGINE = InnoDB, ROW_FORMAT = DYNAMIC;

-- One row, with the last position that was given out. Only readers lock it.
CREATE TABLE IF NOT EXISTS stockroom_feed_head (
    id integer NOT NULL,
    last_position bigint NOT NULL,
    tag bigint NOT NULL,
    PRIMARY KEY (id)
) ENGINE = InnoDB, ROW_FORMAT = DYNAMIC;

-- The last position that each consumer has acknowledged.
CREATE TABLE IF NOT EXISTS stockroom_consumers (
    -- Empty for a consumer of all tenants.
    tenant varbinary(255) NOT NULL,
    name varbinary(255) NOT NULL,
    last_position bigint NOT NULL,
    tag bigint NOT NULL,
    PRIMARY KEY (tenant, name)
) ENGINE = InnoDB, ROW_FORMAT = DYNAMIC;

-- The last position that has been pruned, for each tenant.
CREATE TABLE IF NOT EXISTS stockroom_pruned (
    -- The row with the empty name is for all tenants.
    tenant varbinary(255) NOT NULL,
    last_position bigint NOT NULL,
    -- In that row, it guards each step of pruning against another, and against a new consumer.
    version bigint NOT NULL DEFAULT 0,
    PRIMARY KEY (tenant)
) ENGINE = InnoDB, ROW_FORMAT = DYNAMIC;

-- Old entries that pruning has kept, because the rest of their order is not old yet.
CREATE TABLE IF NOT EXISTS stockroom_kept (
    tenant varbinary(255) NOT NULL,
    order_key varbinary(255) NOT NULL,
    item_id bigint NOT NULL,
    version bigint NOT NULL,
    PRIMARY KEY (tenant, order_key, item_id, version)
) ENGINE = InnoDB, ROW_FORMAT = DYNAMIC;

INSERT IGNORE INTO stockroom_feed (last_position, entries, tag, tenant, runs)
SELECT -id, version - oldest + 1, 0, tenant, CONCAT(id, ':', oldest, '-', version)
FROM (SELECT item_id, MIN(version) AS oldest FROM stockroom_ledger GROUP BY item_id) l
    STRAIGHT_JOIN stockroom_items i ON i.id = l.item_id
WHERE oldest <= version AND NOT EXISTS (SELECT 1 FROM stockroom_feed_head);

INSERT IGNORE INTO stockroom_feed_head VALUES (1, 0, 0);
INSERT IGNORE INTO stockroom_pruned VALUES ('', 0, 0);

-- attempt is a random number for each commit, by which a writer whose reply was lost knows its own
-- entries. limit_change is the change of the backorder limit, less that of any safety stock.
-- NULL stands for zero there, and takes no space.
-- It is zero before the feed.
SET @stockroom_ddl = IF(
    EXISTS (SELECT 1 FROM information_schema.columns WHERE table_schema = DATABASE()
        AND table_name = 'stockroom_ledger' AND column_name = 'attempt'),
    'DO 0',
    'ALTER TABLE stockroom_ledger ADD COLUMN attempt bigint,
        ADD COLUMN limit_change bigint');
PREPARE stockroom_ddl FROM @stockroom_ddl;
EXECUTE stockroom_ddl;
DEALLOCATE PREPARE stockroom_ddl;
