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
    profile_type  text      NOT NULL,
    labels        bytea     NOT NULL,
    -- A hash of each name and value pair. Equalities in a selector narrow the search through it.
    label_keys    bigint[]  NOT NULL
);
CREATE INDEX series_label_keys ON series USING gin (label_keys);

CREATE TABLE frames (
    id            bigserial PRIMARY KEY,
    digest        uuid      NOT NULL UNIQUE,
    last_used_day integer   NOT NULL,
    kind          smallint  NOT NULL,
    name          bytea     NOT NULL
);

-- A stack is a shorter stack and one more frame. Id 0, which has no row, is the empty stack.
CREATE TABLE stacks (
    id            bigserial PRIMARY KEY,
    prefix_id     bigint    NOT NULL,
    frame_id      bigint    NOT NULL,
    digest        uuid      NOT NULL UNIQUE,
    last_used_day integer   NOT NULL
);

-- How many series an owner has created in the hour that began at `since`.
CREATE TABLE series_quotas (
    owner_id bigint      PRIMARY KEY,
    since    timestamptz NOT NULL,
    created  bigint      NOT NULL
);

-- The server attaches and detaches the partitions of the two tables below. Times are Unix nanoseconds.

-- One receipt for each batch, committed with its chunks. The key is what makes a second delivery harmless.
CREATE TABLE batches (
    id       bigserial,
    start_ns bigint NOT NULL,
    sequence bigint NOT NULL,
    instance uuid   NOT NULL,
    PRIMARY KEY (instance, sequence, start_ns)
) PARTITION BY RANGE (start_ns);

-- One owner's samples from one batch.
CREATE TABLE chunks (
    owner_id    bigint   NOT NULL,
    start_ns    bigint   NOT NULL,
    batch_id    bigint   NOT NULL,
    duration_ns bigint   NOT NULL,
    format      smallint NOT NULL,
    totals      bytea    NOT NULL,
    payload     bytea    NOT NULL,
    PRIMARY KEY (owner_id, start_ns, batch_id)
) PARTITION BY RANGE (start_ns);
-- The payload is compressed already.
ALTER TABLE chunks ALTER COLUMN payload SET STORAGE EXTERNAL;
