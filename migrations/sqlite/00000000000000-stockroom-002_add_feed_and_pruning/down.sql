-- Entries that have been pruned stay gone, and the audit then starts from each item's oldest.
DROP TABLE stockroom_kept;
DROP TABLE stockroom_pruned;
DROP TABLE stockroom_consumers;
DROP TABLE stockroom_feed_head;
DROP TABLE stockroom_feed;
DROP TABLE stockroom_pending;

-- The previous release takes an open hold for live until the item has settled its lapse.
UPDATE stockroom_holds SET state = 'open', expires_at = (
    SELECT CASE WHEN lapsed_through < expires_at THEN lapsed_through ELSE expires_at END
    FROM stockroom_items WHERE id = item_id
) WHERE state = 'lapsed';
DROP INDEX stockroom_holds_due;

ALTER TABLE stockroom_holds DROP COLUMN version;
ALTER TABLE stockroom_ledger DROP COLUMN attempt;
ALTER TABLE stockroom_ledger DROP COLUMN limit_change;
ALTER TABLE stockroom_items DROP COLUMN checked_version;
ALTER TABLE stockroom_items DROP COLUMN checked_stock;
ALTER TABLE stockroom_items DROP COLUMN checked_gaps;
ALTER TABLE stockroom_items DROP COLUMN checkpoints;
ALTER TABLE stockroom_items RENAME COLUMN last_count_version TO counted_version;
