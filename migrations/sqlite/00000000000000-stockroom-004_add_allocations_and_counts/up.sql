-- A row's recorded_at is that of its first entry, so this finds the entries of a span of time.
CREATE INDEX stockroom_feed_time ON stockroom_feed (tenant, recorded_at, last_position);

-- The part of `reserved` that is in holds of state 'allocated', which never lapse.
ALTER TABLE stockroom_items ADD COLUMN allocated integer NOT NULL DEFAULT 0;

-- Units that new sales and holds cannot have.
ALTER TABLE stockroom_items ADD COLUMN safety_stock integer NOT NULL DEFAULT 0;

-- The time of the latest entry that pruning has reached, in microseconds since 1970.
ALTER TABLE stockroom_items ADD COLUMN pruned_micros integer NOT NULL DEFAULT 0;

-- In the ledger's new columns NULL stands for zero, so an entry without them is no larger.

-- The item's safety stock after this entry.
ALTER TABLE stockroom_ledger ADD COLUMN safety_stock integer;

-- For a count that was taken at a known time, that time in microseconds since 1970.
ALTER TABLE stockroom_ledger ADD COLUMN counted_micros integer;

-- For a hold's entry, the version of that hold's previous one for this item, if any.
ALTER TABLE stockroom_ledger ADD COLUMN previous_version integer;
