-- Each shard has the tables of the first migration, but for `tiers`, in a schema of its own. The files of `shards/`
-- are run in each.
CREATE TABLE shards (
    number   smallint PRIMARY KEY,
    -- NULL is the schema of this table.
    schema   text,
    -- It takes no batch that starts earlier, so adding a shard moves no batch away from its receipt.
    since_ns bigint   NOT NULL,
    -- The latest migration that it has.
    version  smallint NOT NULL
);
INSERT INTO shards VALUES (0, NULL, 0, 1);

-- `parts` counts the batches that came whole. A piece adds its share here, and those of one batch add up to 2^31.
ALTER TABLE capture_agents ADD COLUMN piece_shares bigint NOT NULL DEFAULT 0;

ALTER TABLE capture_parts
    ADD COLUMN piece bigint NOT NULL DEFAULT 1,
    DROP CONSTRAINT capture_parts_pkey,
    ADD PRIMARY KEY (capture_id, instance, part, piece);

-- The bytes that deletions have freed within a partition. Its files keep them, and they do not count toward --max-storage.
CREATE TABLE holes (
    partition oid    PRIMARY KEY,
    bytes     bigint NOT NULL
);

-- When a server last reached this database. While none does, agents cannot be heard, so their silence means nothing.
CREATE TABLE hearing (last_ns bigint NOT NULL);
INSERT INTO hearing VALUES (now_ns());

-- The end of the latest such outage, if the agent was live when it began.
ALTER TABLE agents ADD COLUMN excused_ns bigint NOT NULL DEFAULT 0;
