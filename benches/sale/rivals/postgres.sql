-- An item has the 256 ids from `item * 256`. Its stock is in the first, or split over them all.
CREATE TABLE rival_items (
    id bigint PRIMARY KEY,
    stock bigint NOT NULL,
    reserved bigint NOT NULL DEFAULT 0,
    version bigint NOT NULL DEFAULT 0,
    CHECK (stock >= reserved)
) WITH (fillfactor = 50);

CREATE TABLE rival_ledger (
    id bigserial,
    item_id bigint NOT NULL,
    request_key text COLLATE "C" NOT NULL UNIQUE,
    delta bigint NOT NULL,
    recorded_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (item_id, id)
);

CREATE TABLE rival_holds (
    request_key text COLLATE "C" PRIMARY KEY,
    row_id bigint NOT NULL,
    expires_at timestamptz NOT NULL,
    open boolean NOT NULL DEFAULT true
);
-- To find the holds that have lapsed.
CREATE INDEX ON rival_holds (row_id, open, expires_at);

-- For when a row has run out: sells or holds a unit from another row of the same item.
CREATE FUNCTION use_other_row(empty bigint, sold bigint, held bigint) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE other bigint;
BEGIN
    SELECT id INTO other FROM rival_items
        WHERE id BETWEEN empty & ~255 AND empty | 255 AND stock > reserved LIMIT 1 FOR UPDATE;
    IF NOT FOUND THEN RAISE 'no stock'; END IF;
    UPDATE rival_items SET stock = stock - sold, reserved = reserved + held WHERE id = other;
    RETURN other;
END $$;

-- Each function locks its rows last, to hold them briefly. A buyer of 0 means no order row.

CREATE FUNCTION sell(k text, buyer bigint, a bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO rival_ledger (item_id, request_key, delta) VALUES (a / 256, k, -1);
    IF buyer > 0 THEN INSERT INTO rival_orders VALUES (k, buyer, 4200); END IF;
    UPDATE rival_items SET stock = stock - 1 WHERE id = a AND stock > reserved;
    IF NOT FOUND THEN PERFORM use_other_row(a, 1, 0); END IF;
END $$;

CREATE FUNCTION sell(k text, buyer bigint, a bigint, b bigint, c bigint) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE line bigint;
BEGIN
    INSERT INTO rival_ledger (item_id, request_key, delta)
        VALUES (a / 256, k, -1), (b / 256, k || '1', -1), (c / 256, k || '2', -1);
    IF buyer > 0 THEN INSERT INTO rival_orders VALUES (k, buyer, 4200); END IF;
    FOREACH line IN ARRAY ARRAY[a, b, c] LOOP
        UPDATE rival_items SET stock = stock - 1 WHERE id = line AND stock > reserved;
        IF NOT FOUND THEN PERFORM use_other_row(line, 1, 0); END IF;
    END LOOP;
END $$;

CREATE FUNCTION reserve(k text, a bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO rival_holds VALUES (k, a, now() + interval '10 minutes');
    INSERT INTO rival_ledger (item_id, request_key, delta) VALUES (a / 256, k, 0);
    UPDATE rival_items SET reserved = reserved + 1 WHERE id = a AND stock > reserved;
    IF NOT FOUND THEN
        a := use_other_row(a, 0, 1);
        UPDATE rival_holds SET row_id = a WHERE request_key = k;
    END IF;
END $$;

CREATE FUNCTION confirm(k text, buyer bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE a bigint;
BEGIN
    UPDATE rival_holds SET open = false WHERE request_key = k AND open AND expires_at > now()
        RETURNING row_id INTO STRICT a;
    INSERT INTO rival_ledger (item_id, request_key, delta) VALUES (a / 256, k || 'c', -1);
    IF buyer > 0 THEN INSERT INTO rival_orders VALUES (k, buyer, 4200); END IF;
    UPDATE rival_items SET stock = stock - 1, reserved = reserved - 1 WHERE id = a;
END $$;

-- Early release. The first commit frees the rows without waiting for the disk. The second has only
-- an empty log message, and waits until the log is on disk, the first commit included.
DO $do$
DECLARE name text; parameters text; arguments text;
BEGIN
    FOR name, parameters, arguments IN VALUES
        ('sell', 'text, bigint, bigint', '$1, $2, $3'),
        ('sell', 'text, bigint, bigint, bigint, bigint', '$1, $2, $3, $4, $5'),
        ('reserve', 'text, bigint', '$1, $2'),
        ('confirm', 'text, bigint', '$1, $2')
    LOOP
        EXECUTE format($create$
            CREATE PROCEDURE %1$s_early(%2$s) LANGUAGE plpgsql AS $$
            BEGIN
                SET LOCAL synchronous_commit = off;
                PERFORM %1$s(%3$s);
                COMMIT;
                PERFORM pg_logical_emit_message(true, '', '');
            END $$
        $create$, name, parameters, arguments);
    END LOOP;
END $do$;
