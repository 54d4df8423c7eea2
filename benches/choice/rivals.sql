-- Item n has the 256 ids from n * 256. A sale uses the first, or a random one if it is split.
-- Items 0 and 1 are the kit's parts. Items 2 to 4 are one SKU at three locations, the first sold out.
CREATE TABLE rival_items (id bigint PRIMARY KEY, stock bigint NOT NULL CHECK (stock >= 0)) WITH (fillfactor = 50);
INSERT INTO rival_items SELECT id, CASE WHEN id / 256 = 2 THEN 0 ELSE 1e9 END FROM generate_series(0, 5 * 256 - 1) id;

CREATE TABLE rival_ledger (
    id bigserial,
    item_id bigint NOT NULL,
    request_key text COLLATE "C" NOT NULL,
    line integer NOT NULL,
    delta bigint NOT NULL,
    recorded_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (item_id, id),
    UNIQUE (request_key, line)
);

CREATE TABLE rival_recipes (kit text COLLATE "C", item_id bigint, units bigint, PRIMARY KEY (kit, item_id));
INSERT INTO rival_recipes VALUES ('vip', 0, 1), ('vip', 1, 1);

CREATE TABLE rival_limits (name text COLLATE "C" PRIMARY KEY, units bigint NOT NULL CHECK (units <= 6));

CREATE TABLE rival_seats (id bigint PRIMARY KEY, is_free boolean NOT NULL DEFAULT true);
CREATE INDEX ON rival_seats (id) WHERE is_free;

-- A buyer of 0 means no order row. None of these looks for another row when a split one is empty,
-- which spares the rivals that work.

CREATE FUNCTION kit(k text, buyer bigint, part bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE line record;
BEGIN
    IF buyer > 0 THEN INSERT INTO rival_orders VALUES (k, buyer, 4200); END IF;
    FOR line IN SELECT * FROM rival_recipes WHERE kit = 'vip' ORDER BY item_id LOOP
        INSERT INTO rival_ledger (item_id, request_key, line, delta) VALUES (line.item_id, k, line.item_id, -line.units);
        UPDATE rival_items SET stock = stock - line.units WHERE id = line.item_id * 256 + part;
    END LOOP;
END $$;

CREATE FUNCTION locations(k text, buyer bigint, part bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF buyer > 0 THEN INSERT INTO rival_orders VALUES (k, buyer, 4200); END IF;
    FOR item IN 2..4 LOOP
        UPDATE rival_items SET stock = stock - 1 WHERE id = item * 256 + part AND stock > 0;
        IF FOUND THEN
            INSERT INTO rival_ledger (item_id, request_key, line, delta) VALUES (item, k, 0, -1);
            RETURN;
        END IF;
    END LOOP;
    RAISE 'no stock';
END $$;

CREATE FUNCTION limits(k text, buyer bigint, part bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO rival_limits VALUES (k, 1) ON CONFLICT (name) DO UPDATE SET units = rival_limits.units + 1;
    IF buyer > 0 THEN INSERT INTO rival_orders VALUES (k, buyer, 4200); END IF;
    INSERT INTO rival_ledger (item_id, request_key, line, delta) VALUES (0, k, 0, -1);
    UPDATE rival_items SET stock = stock - 1 WHERE id = part;
END $$;

CREATE FUNCTION seats(k text, buyer bigint, first bigint, wanted bigint) RETURNS void LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off AS $$
DECLARE sold bigint;
BEGIN
    IF buyer > 0 THEN INSERT INTO rival_orders VALUES (k, buyer, 4200); END IF;
    WITH taken AS (
        UPDATE rival_seats SET is_free = false WHERE id = ANY (ARRAY(
            SELECT id FROM rival_seats WHERE is_free AND id >= first AND id < first + 2000
            ORDER BY id LIMIT wanted FOR UPDATE SKIP LOCKED))
        RETURNING id)
    INSERT INTO rival_ledger (item_id, request_key, line, delta) SELECT id, k, id - first, -1 FROM taken;
    GET DIAGNOSTICS sold = ROW_COUNT;
    IF sold < wanted THEN RAISE 'no seats'; END IF;
END $$;
