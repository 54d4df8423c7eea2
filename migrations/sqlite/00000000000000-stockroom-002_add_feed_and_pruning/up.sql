-- Every write of the previous release names this column, and so fails instead of bypassing the feed.
ALTER TABLE stockroom_items RENAME COLUMN counted_version TO last_count_version;

-- The ledger has been added up to this version. An audit goes on from there.
ALTER TABLE stockroom_items ADD COLUMN checked_version integer NOT NULL DEFAULT 0;
-- What it came to, and how many versions had no entry.
ALTER TABLE stockroom_items ADD COLUMN checked_stock integer NOT NULL DEFAULT 0;
ALTER TABLE stockroom_items ADD COLUMN checked_gaps integer NOT NULL DEFAULT 0;
-- How often those were written. Galera sees a conflict only if a row really changes.
ALTER TABLE stockroom_items ADD COLUMN checkpoints integer NOT NULL DEFAULT 0;

-- The item's version at the hold's last entry. Zero if that was before the feed.
ALTER TABLE stockroom_holds ADD COLUMN version integer NOT NULL DEFAULT 0;

-- A hold's state becomes 'lapsed' when its lapse is in the ledger. These were there before the feed.
UPDATE stockroom_holds SET state = 'lapsed' WHERE (order_key, tenant) IN (
    SELECT h.order_key, h.tenant FROM stockroom_holds h JOIN stockroom_items i ON i.id = h.item_id
    WHERE h.state = 'open' GROUP BY h.order_key, h.tenant
    HAVING MAX(CASE WHEN h.held > 0 AND h.expires_at > i.lapsed_through THEN 1 ELSE 0 END) = 0
);

CREATE INDEX stockroom_holds_due ON stockroom_holds (expires_at) WHERE state = 'open';

-- Commits whose entries have no positions in the feed yet: one row for each tenant of a commit.
CREATE TABLE stockroom_pending (
    -- Drawn while the commit has its items locked, so it follows each item's versions.
    id integer NOT NULL,
    entries integer NOT NULL,
    tenant text NOT NULL,
    -- The entries in their order, as 'ITEM_ID:FIRST_VERSION-LAST_VERSION' with spaces between.
    -- Empty for the purge of the tenant, which counts as one entry.
    runs text NOT NULL,
    CONSTRAINT stockroom_pending_pkey PRIMARY KEY (id)
);

-- The same rows, once a reader has given their entries consecutive positions.
CREATE TABLE stockroom_feed (
    -- Negative for an item's entries from before the feed, which only pruning reads.
    last_position integer NOT NULL,
    entries integer NOT NULL,
    -- A random number. It tells a position from the same one, given out again after a failover.
    tag integer NOT NULL,
    recorded_at text NOT NULL DEFAULT (strftime('%Y-%m-%d %H:%M:%f', 'now')),
    tenant text NOT NULL,
    runs text NOT NULL,
    CONSTRAINT stockroom_feed_pkey PRIMARY KEY (last_position)
);

CREATE INDEX stockroom_feed_tenant ON stockroom_feed (tenant, last_position);

-- One row, with the last position that was given out. Only readers lock it.
CREATE TABLE stockroom_feed_head (
    id integer NOT NULL,
    last_position integer NOT NULL,
    tag integer NOT NULL,
    CONSTRAINT stockroom_feed_head_pkey PRIMARY KEY (id)
);

-- The last position that each consumer has acknowledged.
CREATE TABLE stockroom_consumers (
    -- Empty for a consumer of all tenants.
    tenant text NOT NULL,
    name text NOT NULL,
    last_position integer NOT NULL,
    tag integer NOT NULL,
    CONSTRAINT stockroom_consumers_pkey PRIMARY KEY (tenant, name)
) WITHOUT ROWID;

-- The last position that has been pruned, for each tenant.
CREATE TABLE stockroom_pruned (
    -- The row with the empty name is for all tenants.
    tenant text NOT NULL,
    last_position integer NOT NULL,
    -- In that row, it guards each step of pruning against another, and against a new consumer.
    version integer NOT NULL DEFAULT 0,
    CONSTRAINT stockroom_pruned_pkey PRIMARY KEY (tenant)
) WITHOUT ROWID;

-- Old entries that pruning has kept, because the rest of their order is not old yet.
CREATE TABLE stockroom_kept (
    tenant text NOT NULL,
    order_key text NOT NULL,
    item_id integer NOT NULL,
    version integer NOT NULL,
    CONSTRAINT stockroom_kept_pkey PRIMARY KEY (tenant, order_key, item_id, version)
) WITHOUT ROWID;

INSERT INTO stockroom_feed (last_position, entries, tag, tenant, runs)
SELECT -id, version - oldest + 1, 0, tenant, id || ':' || oldest || '-' || version
FROM (
    SELECT id, tenant, version,
        (SELECT l.version FROM stockroom_ledger l WHERE l.item_id = i.id ORDER BY l.version LIMIT 1)
            AS oldest
    FROM stockroom_items i
) i WHERE oldest <= version;

INSERT INTO stockroom_feed_head VALUES (1, 0, 0);
INSERT INTO stockroom_pruned VALUES ('', 0, 0);

-- A random number for each commit, by which a writer whose reply was lost knows its own entries.
ALTER TABLE stockroom_ledger ADD COLUMN attempt integer;
-- The change of the backorder limit, less that of any safety stock. NULL stands for zero.
ALTER TABLE stockroom_ledger ADD COLUMN limit_change integer;
