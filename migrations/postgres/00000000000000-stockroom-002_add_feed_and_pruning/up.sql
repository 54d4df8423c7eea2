-- The ledger is neither rewritten nor scanned, and is locked only at the very end.
-- If a table is busy for longer than this, run the migration again.
SET LOCAL lock_timeout = '500ms';

-- Every write of the previous release names this column, and so fails instead of bypassing the feed.
ALTER TABLE stockroom_items RENAME COLUMN counted_version TO last_count_version;

ALTER TABLE stockroom_items
    -- The ledger has been added up to this version. An audit goes on from there.
    ADD COLUMN checked_version bigint NOT NULL DEFAULT 0,
    -- What it came to, and how many versions had no entry.
    ADD COLUMN checked_stock bigint NOT NULL DEFAULT 0,
    ADD COLUMN checked_gaps bigint NOT NULL DEFAULT 0,
    -- How often those were written. Galera sees a conflict only if a row really changes.
    ADD COLUMN checkpoints bigint NOT NULL DEFAULT 0;

-- The item's version at the hold's last entry. Zero if that was before the feed.
ALTER TABLE stockroom_holds ADD COLUMN version bigint NOT NULL DEFAULT 0;

-- A hold's state becomes 'lapsed' when its lapse is in the ledger. These were there before the feed.
UPDATE stockroom_holds SET state = 'lapsed' WHERE (order_key, tenant) IN (
    SELECT h.order_key, h.tenant FROM stockroom_holds h JOIN stockroom_items i ON i.id = h.item_id
    WHERE h.state = 'open' GROUP BY h.order_key, h.tenant
    HAVING MAX(CASE WHEN h.held > 0 AND h.expires_at > i.lapsed_through THEN 1 ELSE 0 END) = 0
);

-- No key is empty. Asking for that keeps the planner from using this index for one item's holds.
CREATE INDEX stockroom_holds_due ON stockroom_holds (expires_at) WHERE state = 'open' AND order_key <> '';

-- Commits whose entries have no positions in the feed yet: one row for each tenant of a commit.
CREATE TABLE stockroom_pending (
    -- Drawn while the commit has its items locked, so it follows each item's versions.
    id bigint GENERATED ALWAYS AS IDENTITY,
    entries bigint NOT NULL,
    tenant text COLLATE "C" NOT NULL,
    -- The entries in their order, as 'ITEM_ID:FIRST_VERSION-LAST_VERSION' with spaces between.
    -- Empty for the purge of the tenant, which counts as one entry.
    runs text NOT NULL,
    CONSTRAINT stockroom_pending_pkey PRIMARY KEY (id)
) WITH (toast_tuple_target = 8160);

-- The rows are short-lived, and compressing one would delay its commit.
ALTER TABLE stockroom_pending ALTER COLUMN runs SET STORAGE EXTERNAL;

-- The same rows, once a reader has given their entries consecutive positions.
CREATE TABLE stockroom_feed (
    -- Negative for an item's entries from before the feed, which only pruning reads.
    last_position bigint NOT NULL,
    entries bigint NOT NULL,
    -- A random number. It tells a position from the same one, given out again after a failover.
    tag bigint NOT NULL,
    recorded_at timestamptz NOT NULL DEFAULT statement_timestamp(),
    tenant text COLLATE "C" NOT NULL,
    runs text NOT NULL,
    CONSTRAINT stockroom_feed_pkey PRIMARY KEY (last_position)
);

CREATE INDEX stockroom_feed_tenant ON stockroom_feed (tenant, last_position);

-- One row, with the last position that was given out. Only readers lock it.
CREATE TABLE stockroom_feed_head (
    id integer NOT NULL,
    last_position bigint NOT NULL,
    tag bigint NOT NULL,
    CONSTRAINT stockroom_feed_head_pkey PRIMARY KEY (id)
);

-- The last position that each consumer has acknowledged.
CREATE TABLE stockroom_consumers (
    -- Empty for a consumer of all tenants.
    tenant text COLLATE "C" NOT NULL,
    name text COLLATE "C" NOT NULL,
    last_position bigint NOT NULL,
    tag bigint NOT NULL,
    CONSTRAINT stockroom_consumers_pkey PRIMARY KEY (tenant, name)
);

-- The last position that has been pruned, for each tenant.
CREATE TABLE stockroom_pruned (
    -- The row with the empty name is for all tenants.
    tenant text COLLATE "C" NOT NULL,
    last_position bigint NOT NULL,
    -- In that row, it guards each step of pruning against another, and against a new consumer.
    version bigint NOT NULL DEFAULT 0,
    CONSTRAINT stockroom_pruned_pkey PRIMARY KEY (tenant)
);

-- Old entries that pruning has kept, because the rest of their order is not old yet.
CREATE TABLE stockroom_kept (
    tenant text COLLATE "C" NOT NULL,
    order_key text COLLATE "C" NOT NULL,
    item_id bigint NOT NULL,
    version bigint NOT NULL,
    CONSTRAINT stockroom_kept_pkey PRIMARY KEY (tenant, order_key, item_id, version)
);

INSERT INTO stockroom_feed (last_position, entries, tag, tenant, runs)
SELECT -id, version - oldest + 1, 0, tenant, id || ':' || oldest || '-' || version
FROM (
    SELECT id, tenant, version,
        (SELECT l.version FROM stockroom_ledger l WHERE l.item_id = i.id ORDER BY l.version LIMIT 1)
            AS oldest
    FROM stockroom_items i OFFSET 0
) i WHERE oldest <= version;

INSERT INTO stockroom_feed_head VALUES (1, 0, 0);
INSERT INTO stockroom_pruned VALUES ('', 0, 0);

ALTER TABLE stockroom_ledger
    -- A random number for each commit, by which a writer whose reply was lost knows its own entries.
    ADD COLUMN attempt bigint,
    -- The change of the backorder limit, less that of any safety stock. NULL stands for zero.
    ADD COLUMN limit_change bigint;
