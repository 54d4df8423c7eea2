-- The session has no autocommit, so a call is one transaction and one round trip.
-- A buyer of 0 means no order row.
CREATE PROCEDURE sell(k varbinary(255), buyer bigint, a bigint)
BEGIN
    DECLARE EXIT HANDLER FOR SQLEXCEPTION BEGIN ROLLBACK; RESIGNAL; END;
    INSERT INTO rival_ledger (item_id, request_key, delta) VALUES (a DIV 256, k, -1);
    IF buyer > 0 THEN INSERT INTO rival_orders VALUES (k, buyer, 4200); END IF;
    UPDATE rival_items SET stock = stock - 1 WHERE id = a AND stock > reserved;
    IF ROW_COUNT() = 0 THEN
        UPDATE rival_items SET stock = stock - 1
            WHERE id BETWEEN a - a MOD 256 AND a | 255 AND stock > reserved LIMIT 1;
        IF ROW_COUNT() = 0 THEN SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'no stock'; END IF;
    END IF;
    COMMIT;
END
