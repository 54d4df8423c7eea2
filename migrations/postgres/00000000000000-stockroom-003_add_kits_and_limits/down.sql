-- Kits and limits stay behind as deleted items.
ALTER TABLE stockroom_ledger DROP COLUMN kits;
ALTER TABLE stockroom_ledger DROP COLUMN terms;
ALTER TABLE stockroom_holds DROP COLUMN terms;
ALTER TABLE stockroom_items DROP COLUMN recipe;
ALTER TABLE stockroom_items SET (fillfactor = 70);
