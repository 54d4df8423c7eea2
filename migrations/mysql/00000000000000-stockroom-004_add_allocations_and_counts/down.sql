-- Allocations become holds that stay open.
UPDATE stockroom_holds SET state = 'open', closed_by = NULL, expires_at = '2100-01-01 00:00:00'
WHERE state = 'allocated';
ALTER TABLE stockroom_ledger DROP COLUMN previous_version;
ALTER TABLE stockroom_ledger DROP COLUMN counted_micros;
ALTER TABLE stockroom_ledger DROP COLUMN safety_stock;
ALTER TABLE stockroom_items DROP COLUMN pruned_micros;
ALTER TABLE stockroom_items DROP COLUMN safety_stock;
ALTER TABLE stockroom_items DROP COLUMN allocated;
DROP INDEX stockroom_feed_time ON stockroom_feed;
