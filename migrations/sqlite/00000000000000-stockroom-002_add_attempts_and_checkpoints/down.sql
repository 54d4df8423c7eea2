ALTER TABLE stockroom_items DROP COLUMN checked_version;
ALTER TABLE stockroom_items DROP COLUMN checked_stock;
ALTER TABLE stockroom_items DROP COLUMN checked_gaps;
ALTER TABLE stockroom_ledger DROP COLUMN attempt;
