-- The items as the library reads them: without deleted ones, kits and limits, and without the holds
-- that have lapsed. Stockroom itself does not use it.
CREATE OR REPLACE ALGORITHM = MERGE SQL SECURITY INVOKER VIEW stockroom_levels AS
SELECT i.id, i.tenant, i.sku, i.location, i.stock,
    CASE WHEN i.reserved = 0 THEN 0 ELSE GREATEST(0, i.reserved - (
        SELECT CAST(COALESCE(SUM(h.held), 0) AS SIGNED) FROM stockroom_holds h
        WHERE h.item_id = i.id AND h.state = 'open'
            AND h.expires_at > i.lapsed_through AND h.expires_at <= UTC_TIMESTAMP(6)
    )) END AS reserved,
    i.allocated, i.safety_stock, i.backorder_limit,
    GREATEST(0, i.stock - i.safety_stock + i.backorder_limit - CASE WHEN i.reserved = 0 THEN 0 ELSE GREATEST(0, i.reserved - (
        SELECT CAST(COALESCE(SUM(h.held), 0) AS SIGNED) FROM stockroom_holds h
        WHERE h.item_id = i.id AND h.state = 'open'
            AND h.expires_at > i.lapsed_through AND h.expires_at <= UTC_TIMESTAMP(6)
    )) END) AS available,
    i.version
FROM stockroom_items i WHERE NOT i.deleted;
