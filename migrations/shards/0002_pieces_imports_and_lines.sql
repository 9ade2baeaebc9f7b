-- A batch that is too large comes in pieces. The whole is piece 1, and the halves of piece n are 2n and 2n + 1.

-- The pieces that are stored, or NULL if the batch came whole. They share one receipt, whose row orders their writes.
ALTER TABLE batches ADD COLUMN pieces bigint[];

-- Which labels an owner's new series give up for the rest of its hour.
ALTER TABLE series_quotas
    -- The hour's series have greater ids than this.
    ADD COLUMN after_series_id bigint   NOT NULL DEFAULT 0,
    -- How often the quota has been used up.
    ADD COLUMN overflows       smallint NOT NULL DEFAULT 0,
    -- The labels that read `[other]`, packed as a series' are.
    ADD COLUMN replaced        bytea    NOT NULL DEFAULT '',
    -- If it is names that have no end, the only labels that stay, packed the same.
    ADD COLUMN kept            bytea;

-- The latest values of a process whose files count from its start, so that only their increase is stored.
CREATE TABLE cumulative_profiles (
    -- A hash of the upload's labels, and of what the file shows of its process.
    sender       uuid   NOT NULL,
    profile_type text   NOT NULL,
    -- The starts of the first and the last window that were stored.
    first_ns     bigint NOT NULL,
    last_ns      bigint NOT NULL,
    -- When the latest file was written, by its own clock.
    taken_ns     bigint NOT NULL,
    -- Both are NULL after a deletion that left earlier windows.
    labels       bytea,
    -- For each series and stack, 8 bytes of a hash and a varint.
    counters     bytea,
    PRIMARY KEY (sender, profile_type)
) WITH (fillfactor = 70);
-- Hashes do not shrink.
ALTER TABLE cumulative_profiles ALTER COLUMN counters SET STORAGE EXTERNAL;

-- One row. It counts the deletions that removed dictionary rows ahead of their time, and so ends every cache of ids.
CREATE TABLE dictionary_purges (
    purges integer PRIMARY KEY
);
INSERT INTO dictionary_purges VALUES (0);

-- A row of `frames` is a function. One whose lines are known has a row for each file, start line and build.
ALTER TABLE frames
    ADD COLUMN file       bytea,
    ADD COLUMN start_line integer,
    ADD COLUMN build      bytea;

-- For each of `frame_ids` a varint: twice its line, plus 1 if it is inlined. Zeros at the end are left out.
ALTER TABLE stacks ADD COLUMN lines bytea;

-- Tasks that a deletion has taken from a pod. Their stacks may live on as those of a lock's holder, in others' series.
CREATE TABLE deleted_tasks (
    -- A hash of the task's name, node, namespace and pod.
    task_key bigint NOT NULL,
    from_ns  bigint NOT NULL,
    until_ns bigint NOT NULL,
    PRIMARY KEY (task_key, from_ns, until_ns)
);
