ALTER TABLE stockroom_items
    DROP COLUMN checked_version, DROP COLUMN checked_stock, DROP COLUMN checked_gaps;
ALTER TABLE stockroom_ledger DROP COLUMN attempt;
