-- The dictionary holds every owner, series, frame and stack once. docs/storage.md gives the reasons and the formats.
--
-- `digest` is a 128-bit hash of the row's content, by which ingest finds it.
-- `last_used_day` counts days since 1970 (UTC). Ids inside a chunk are invisible to SQL, so it is the only sign
-- that a row is still needed. It has no index, so that refreshing it can be a heap-only update.
-- Names are `bytea` because they may hold NUL, which `text` cannot.

CREATE TABLE owners (
    id            bigserial PRIMARY KEY,
    digest        uuid      NOT NULL UNIQUE,
    last_used_day integer   NOT NULL,
    labels        bytea     NOT NULL
);

CREATE TABLE series (
    id            bigserial PRIMARY KEY,
    owner_id      bigint    NOT NULL,
    digest        uuid      NOT NULL UNIQUE,
    last_used_day integer   NOT NULL,
    -- The hour, since 1970, in which its earliest window starts.
    first_hour    integer   NOT NULL,
    -- Whether it is the sum of a service's series, which only rollups hold.
    is_service    boolean   NOT NULL,
    profile_type  text      NOT NULL,
    labels        bytea     NOT NULL,
    -- A hash of each name and value pair. Equalities in a selector narrow the search through it.
    label_keys    bigint[]  NOT NULL
) WITH (fillfactor = 90);
-- Every search reads the whole of the pending list.
CREATE INDEX series_label_keys ON series USING gin (label_keys)
    WITH (gin_pending_list_limit = 1024) WHERE NOT is_service;
CREATE INDEX service_series_label_keys ON series USING gin (label_keys)
    WITH (gin_pending_list_limit = 256) WHERE is_service;
CREATE INDEX series_owner ON series (owner_id);
CREATE INDEX series_type ON series (is_service, profile_type);

CREATE TABLE frames (
    id            bigserial PRIMARY KEY,
    digest        uuid      NOT NULL UNIQUE,
    last_used_day integer   NOT NULL,
    kind          smallint  NOT NULL,
    name          bytea     NOT NULL
);

-- A stack is a shorter stack and up to 16 more frames. Id 0, which has no row, is the empty stack.
CREATE TABLE stacks (
    id            bigserial PRIMARY KEY,
    prefix_id     bigint    NOT NULL,
    digest        uuid      NOT NULL UNIQUE,
    last_used_day integer   NOT NULL,
    frame_ids     bytea     NOT NULL
) WITH (fillfactor = 97);

-- How far the search for rows last used before `horizon_day` has come in each table. Without `last_id` it is done.
CREATE TABLE sweeps (
    name        text    PRIMARY KEY,
    horizon_day integer NOT NULL DEFAULT 0,
    last_id     bigint
);
INSERT INTO sweeps (name) VALUES ('stacks'), ('frames'), ('series'), ('owners');

-- How many series an owner has created in the hour that began at `since`.
CREATE TABLE series_quotas (
    owner_id bigint      PRIMARY KEY,
    since    timestamptz NOT NULL,
    created  bigint      NOT NULL
);

-- Times are Unix nanoseconds. The server attaches and detaches all partitions.

-- One receipt for each batch, committed with its chunks. The key is what makes a second delivery harmless.
CREATE TABLE batches (
    start_ns bigint NOT NULL,
    sequence bigint NOT NULL,
    instance uuid   NOT NULL,
    PRIMARY KEY (instance, sequence, start_ns)
) PARTITION BY RANGE (start_ns);
CREATE INDEX batches_start ON batches (start_ns);

-- A transaction that writes chunks draws one id for all of them.
CREATE SEQUENCE write_ids;

-- The chunks that wait for a stage of the rollups, which deletes them as it writes their sum.
CREATE TABLE chunks (
    owner_id bigint   NOT NULL,
    start_ns bigint   NOT NULL,
    write_id bigint   NOT NULL,
    stage    smallint NOT NULL,
    format   smallint NOT NULL,
    totals   bytea    NOT NULL,
    payload  bytea    NOT NULL,
    PRIMARY KEY (owner_id, stage, start_ns, write_id)
) WITH (autovacuum_vacuum_cost_delay = 0, toast.autovacuum_vacuum_cost_delay = 0);
-- Neither would shrink any further.
ALTER TABLE chunks ALTER COLUMN totals SET STORAGE EXTERNAL, ALTER COLUMN payload SET STORAGE EXTERNAL;

-- Committed with those chunks, and says where they are. A lot is named for the first of its owners.
CREATE TABLE rollup_work (
    slot_ns         bigint      NOT NULL,
    lot             bigint      NOT NULL,
    write_id        bigint      NOT NULL,
    entries         bigint      NOT NULL,
    queued          timestamptz NOT NULL DEFAULT now(),
    stage           smallint    NOT NULL,
    other_owner_ids bigint[]    NOT NULL,
    PRIMARY KEY (stage, slot_ns, lot, write_id)
);

-- The three tiers. Their rows never change: what comes late adds another row to its slot.
CREATE TABLE windows (
    owner_id bigint   NOT NULL,
    start_ns bigint   NOT NULL,
    write_id bigint   NOT NULL,
    format   smallint NOT NULL,
    totals   bytea    NOT NULL,
    payload  bytea    NOT NULL,
    PRIMARY KEY (owner_id, start_ns, write_id)
) PARTITION BY RANGE (start_ns);
ALTER TABLE windows ALTER COLUMN totals SET STORAGE EXTERNAL, ALTER COLUMN payload SET STORAGE EXTERNAL;
CREATE TABLE rollups_5m (LIKE windows INCLUDING ALL) PARTITION BY RANGE (start_ns);
CREATE TABLE rollups_1h (LIKE windows INCLUDING ALL) PARTITION BY RANGE (start_ns);

-- A tier is whole from its floor on. The floor rises before anything is removed, and falls only from the future.
CREATE TABLE tiers (
    tier     smallint PRIMARY KEY,
    floor_ns bigint   NOT NULL DEFAULT 0
);
INSERT INTO tiers (tier) VALUES (0), (1), (2);
