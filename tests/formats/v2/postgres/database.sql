SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
CREATE SCHEMA rollback_ledger;
CREATE FUNCTION rollback_ledger.capture() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET "DateStyle" TO 'ISO, YMD'
    SET "IntervalStyle" TO 'postgres'
    SET "TimeZone" TO 'UTC'
    SET array_nulls TO 'on'
    SET bytea_output TO 'hex'
    SET extra_float_digits TO '3'
    SET lc_monetary TO 'C'
    SET quote_all_identifiers TO 'off'
    SET xmloption TO 'content'
    AS $$
BEGIN
    INSERT INTO rollback_ledger.writes SELECT writer, TG_RELID, OLD::text, NEW::text
    FROM rollback_ledger.steps WHERE writer = pg_current_xact_id() AND number IS NULL;
    RETURN NULL;
END
$$;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE public.customers (
    id integer NOT NULL,
    email text NOT NULL,
    plan text,
    credit numeric DEFAULT 0 NOT NULL,
    password_hash text,
    referrer integer
);
CREATE TABLE public.lines (
    "order" integer NOT NULL,
    place integer NOT NULL,
    item text
);
CREATE TABLE public.orders (
    id integer NOT NULL,
    customer integer NOT NULL,
    note text
);
CREATE TABLE rollback_ledger.changes (
    step bigint NOT NULL,
    relation oid NOT NULL,
    row_key bigint NOT NULL,
    before text COLLATE pg_catalog."C",
    after text COLLATE pg_catalog."C",
    copies_before bigint,
    copies_after bigint
);
ALTER TABLE ONLY rollback_ledger.changes REPLICA IDENTITY FULL;
CREATE SEQUENCE rollback_ledger.clock
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
CREATE TABLE rollback_ledger.installation (
    id uuid DEFAULT gen_random_uuid() NOT NULL,
    version integer NOT NULL
);
CREATE TABLE rollback_ledger.steps (
    idempotency_key text NOT NULL,
    step_id text NOT NULL,
    part text,
    writer xid8,
    number bigint,
    undone bigint,
    committed_at timestamp with time zone,
    tables jsonb,
    pruned boolean DEFAULT false NOT NULL
);
CREATE UNLOGGED TABLE rollback_ledger.writes (
    writer xid8 NOT NULL,
    relation oid NOT NULL,
    before text COLLATE pg_catalog."C",
    after text COLLATE pg_catalog."C"
);
INSERT INTO public.customers VALUES (3, 'three@example.com', 'free', 0, 'hash-of-three', 2);
INSERT INTO public.customers VALUES (2, 'two@example.com', 'pro', 17.50, 'hash-of-two', NULL);
INSERT INTO public.lines VALUES (12, 1, 'pad');
INSERT INTO public.orders VALUES (12, 2, 'gift');
INSERT INTO public.orders VALUES (13, 3, 'new');
INSERT INTO rollback_ledger.changes VALUES (1, 16414, 2634041231168051936, '(10,2,ink)', NULL, NULL, NULL);
INSERT INTO rollback_ledger.changes VALUES (1, 16414, -8050655963018164458, '(10,1,pen)', NULL, NULL, NULL);
INSERT INTO rollback_ledger.changes VALUES (1, 16414, -451163898062235267, '(12,1,pad)', NULL, NULL, NULL);
INSERT INTO rollback_ledger.changes VALUES (3, 16387, -5214776187055467296, '(1,one@example.com,pro,5,hash-of-one,)', '(1,one@example.com,pro,15,hash-of-one,)', NULL, NULL);
INSERT INTO rollback_ledger.changes VALUES (3, 16387, -8861592796185160104, '(2,two@example.com,pro,7.50,hash-of-two,1)', '(2,two@example.com,pro,17.50,hash-of-two,1)', NULL, NULL);
INSERT INTO rollback_ledger.changes VALUES (4, 16387, -5214776187055467296, '(1,one@example.com,pro,15,hash-of-one,)', NULL, NULL, NULL);
INSERT INTO rollback_ledger.changes VALUES (4, 16387, -8861592796185160104, '(2,two@example.com,pro,17.50,hash-of-two,1)', '(2,two@example.com,pro,17.50,hash-of-two,)', NULL, NULL);
INSERT INTO rollback_ledger.changes VALUES (4, 16402, -1300137501718500095, '(11,1,)', NULL, NULL, NULL);
INSERT INTO rollback_ledger.changes VALUES (4, 16402, -5662801896736660011, '(10,1,first)', NULL, NULL, NULL);
INSERT INTO rollback_ledger.changes VALUES (4, 16402, -6222803592906941693, NULL, '(13,3,new)', NULL, NULL);
INSERT INTO rollback_ledger.changes VALUES (4, 16414, 2634041231168051936, '(10,2,ink)', NULL, NULL, NULL);
INSERT INTO rollback_ledger.changes VALUES (4, 16414, -8050655963018164458, '(10,1,pen)', NULL, NULL, NULL);
INSERT INTO rollback_ledger.installation VALUES ('00af5d8c-98e4-4417-a3b2-09d1693e39d0', 1);
INSERT INTO rollback_ledger.steps VALUES ('18f3f202645cad3009c2e13ccc08aaa4', 'undone:1', '2ec1a242e4722c5e866a2abb32baaf68', '733', 1, 2, '2026-12-31 21:26:46.279701+00', '[{"oid": 16414, "shape": {"key": ["\"order\"", "place"], "name": "public.lines", "root": 16414, "columns": [["\"order\"", "1 23 -1", false, false, false], ["place", "2 23 -1", false, false, false], ["item", "3 25 -1", false, false, false]]}, "counts": {"deleted": 3, "updated": 0, "inserted": 0}, "records": 3}]', false);
INSERT INTO rollback_ledger.steps VALUES ('9228b0ce06931d45a8fe7e368cedff7f', 'completed:1', '579812670555da6bf6f02cf110b62f16', '737', 3, NULL, '2026-12-31 21:26:46.34823+00', '[{"oid": 16387, "shape": {"key": ["id"], "name": "public.customers", "root": 16387, "columns": [["id", "1 23 -1", false, false, false], ["email", "2 25 -1", false, false, false], ["plan", "3 25 -1", false, false, false], ["credit", "4 1700 -1", false, false, false], ["password_hash", "5 25 -1", false, false, false], ["referrer", "6 23 -1", false, false, false]]}, "counts": {"deleted": 0, "updated": 2, "inserted": 0}, "records": 2}]', false);
INSERT INTO rollback_ledger.steps VALUES ('4340a39c9a594bf2b6eafa03c7129b44', 'completed:2', '579812670555da6bf6f02cf110b62f16', '739', 4, NULL, '2026-12-31 21:26:46.379484+00', '[{"oid": 16387, "shape": {"key": ["id"], "name": "public.customers", "root": 16387, "columns": [["id", "1 23 -1", false, false, false], ["email", "2 25 -1", false, false, false], ["plan", "3 25 -1", false, false, false], ["credit", "4 1700 -1", false, false, false], ["password_hash", "5 25 -1", false, false, false], ["referrer", "6 23 -1", false, false, false]]}, "counts": {"deleted": 1, "updated": 1, "inserted": 0}, "records": 2}, {"oid": 16402, "shape": {"key": ["id"], "name": "public.orders", "root": 16402, "columns": [["id", "1 23 -1", false, false, false], ["customer", "2 23 -1", false, false, false], ["note", "3 25 -1", false, false, false]]}, "counts": {"deleted": 2, "updated": 0, "inserted": 1}, "records": 3}, {"oid": 16414, "shape": {"key": ["\"order\"", "place"], "name": "public.lines", "root": 16414, "columns": [["\"order\"", "1 23 -1", false, false, false], ["place", "2 23 -1", false, false, false], ["item", "3 25 -1", false, false, false]]}, "counts": {"deleted": 2, "updated": 0, "inserted": 0}, "records": 2}]', false);
SELECT pg_catalog.setval('rollback_ledger.clock', 4, true);
ALTER TABLE ONLY public.customers
    ADD CONSTRAINT customers_email_key UNIQUE (email);
ALTER TABLE ONLY public.customers
    ADD CONSTRAINT customers_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.lines
    ADD CONSTRAINT lines_pkey PRIMARY KEY ("order", place);
ALTER TABLE ONLY public.orders
    ADD CONSTRAINT orders_pkey PRIMARY KEY (id);
ALTER TABLE ONLY rollback_ledger.installation
    ADD CONSTRAINT installation_pkey PRIMARY KEY (id);
ALTER TABLE ONLY rollback_ledger.steps
    ADD CONSTRAINT steps_number_key UNIQUE (number);
ALTER TABLE ONLY rollback_ledger.steps
    ADD CONSTRAINT steps_pkey PRIMARY KEY (idempotency_key);
CREATE INDEX changes_row_key_idx ON rollback_ledger.changes USING btree (row_key);
CREATE INDEX changes_step_relation_idx ON rollback_ledger.changes USING btree (step, relation);
CREATE INDEX steps_writer_idx ON rollback_ledger.steps USING btree (writer) WHERE (number IS NULL);
CREATE INDEX writes_writer_relation_idx ON rollback_ledger.writes USING btree (writer, relation);
CREATE TRIGGER rollback_ledger_16387 AFTER INSERT OR DELETE OR UPDATE ON public.customers FOR EACH ROW WHEN ((current_setting('rollback_ledger.capturing'::text, true) IS NOT NULL)) EXECUTE FUNCTION rollback_ledger.capture();
ALTER TABLE public.customers ENABLE ALWAYS TRIGGER rollback_ledger_16387;
CREATE TRIGGER rollback_ledger_16402 AFTER INSERT OR DELETE OR UPDATE ON public.orders FOR EACH ROW WHEN ((current_setting('rollback_ledger.capturing'::text, true) IS NOT NULL)) EXECUTE FUNCTION rollback_ledger.capture();
ALTER TABLE public.orders ENABLE ALWAYS TRIGGER rollback_ledger_16402;
CREATE TRIGGER rollback_ledger_16414 AFTER INSERT OR DELETE OR UPDATE ON public.lines FOR EACH ROW WHEN ((current_setting('rollback_ledger.capturing'::text, true) IS NOT NULL)) EXECUTE FUNCTION rollback_ledger.capture();
ALTER TABLE public.lines ENABLE ALWAYS TRIGGER rollback_ledger_16414;
ALTER TABLE ONLY public.customers
    ADD CONSTRAINT customers_referrer_fkey FOREIGN KEY (referrer) REFERENCES public.customers(id) ON UPDATE CASCADE ON DELETE SET NULL;
ALTER TABLE ONLY public.lines
    ADD CONSTRAINT lines_order_fkey FOREIGN KEY ("order") REFERENCES public.orders(id) ON UPDATE CASCADE ON DELETE CASCADE;
ALTER TABLE ONLY public.orders
    ADD CONSTRAINT orders_customer_fkey FOREIGN KEY (customer) REFERENCES public.customers(id) ON UPDATE CASCADE ON DELETE CASCADE;
