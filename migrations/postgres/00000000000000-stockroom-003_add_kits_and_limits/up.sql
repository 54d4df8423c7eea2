-- Kits and limits are rows of stockroom_items with `deleted` set, as they have no stock to sell.
-- A limit's row has an empty SKU, and its name as its location. In both, `stock` counts the sold
-- units below zero, and their ledger entries are of kind 'kit' or 'limit'.
SET LOCAL lock_timeout = '500ms';

-- One commit may sell all the seats of a page. With room for their new versions, it updates no index.
ALTER TABLE stockroom_items SET (fillfactor = 48);

-- A kit's parts, as JSON: [[sku, location, units], ...].
ALTER TABLE stockroom_items ADD COLUMN recipe text;

-- On one of a hold's rows, as JSON: its locations, its limit and the recipes of its kits.
ALTER TABLE stockroom_holds ADD COLUMN terms text;

-- The same for a sale, on its first entry.
ALTER TABLE stockroom_ledger ADD COLUMN terms text;

-- The request's kits that this item is a part of, as JSON: [[kit, change, reserved_change], ...].
ALTER TABLE stockroom_ledger ADD COLUMN kits text;
