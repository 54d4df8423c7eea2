-- Kits and limits are rows of stockroom_items with `deleted` set, as they have no stock to sell.
-- A limit's row has an empty SKU, and its name as its location. In both, `stock` counts the sold
-- units below zero, and their ledger entries are of kind 'kit' or 'limit'.

-- A kit's parts, as JSON: [[sku, location, units], ...].
SET @stockroom_ddl = IF(
    EXISTS (SELECT 1 FROM information_schema.columns WHERE table_schema = DATABASE()
        AND table_name = 'stockroom_items' AND column_name = 'recipe'),
    'DO 0',
    'ALTER TABLE stockroom_items ADD COLUMN recipe mediumblob');
PREPARE stockroom_ddl FROM @stockroom_ddl;
EXECUTE stockroom_ddl;

-- On one of a hold's rows, as JSON: its locations, its limit and the recipes of its kits.
SET @stockroom_ddl = IF(
    EXISTS (SELECT 1 FROM information_schema.columns WHERE table_schema = DATABASE()
        AND table_name = 'stockroom_holds' AND column_name = 'terms'),
    'DO 0',
    'ALTER TABLE stockroom_holds ADD COLUMN terms mediumblob');
PREPARE stockroom_ddl FROM @stockroom_ddl;
EXECUTE stockroom_ddl;

-- The same for a sale, on its first entry.
SET @stockroom_ddl = IF(
    EXISTS (SELECT 1 FROM information_schema.columns WHERE table_schema = DATABASE()
        AND table_name = 'stockroom_ledger' AND column_name = 'terms'),
    'DO 0',
    'ALTER TABLE stockroom_ledger ADD COLUMN terms mediumblob');
PREPARE stockroom_ddl FROM @stockroom_ddl;
EXECUTE stockroom_ddl;

-- The request's kits that this item is a part of, as JSON: [[kit, change, reserved_change], ...].
SET @stockroom_ddl = IF(
    EXISTS (SELECT 1 FROM information_schema.columns WHERE table_schema = DATABASE()
        AND table_name = 'stockroom_ledger' AND column_name = 'kits'),
    'DO 0',
    'ALTER TABLE stockroom_ledger ADD COLUMN kits mediumblob');
PREPARE stockroom_ddl FROM @stockroom_ddl;
EXECUTE stockroom_ddl;
DEALLOCATE PREPARE stockroom_ddl;
