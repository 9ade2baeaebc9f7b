-- The registry of agents, and on-demand captures. Times are Unix nanoseconds by the database's clock, which is the
-- one that all servers share.

CREATE FUNCTION now_ns() RETURNS bigint LANGUAGE sql VOLATILE
    AS 'SELECT (extract(epoch FROM clock_timestamp()) * 1000000000)::bigint';

-- Every heartbeat rewrites its row, so only the key has an index, and pages keep room for the new version.
CREATE TABLE agents (
    instance      uuid    PRIMARY KEY,
    contact_ns    bigint  NOT NULL,
    clock_skew_ms bigint  NOT NULL,
    is_stopped    boolean NOT NULL DEFAULT false,
    replaced_by   uuid,
    node          bytea   NOT NULL,
    -- JSON, as text: `jsonb` cannot hold every string.
    report        text    NOT NULL
) WITH (fillfactor = 50);

CREATE TABLE captures (
    id          bigserial PRIMARY KEY,
    created_ns  bigint  NOT NULL,
    duration_ns bigint  NOT NULL,
    timeout_ns  bigint  NOT NULL,
    stopped_ns  bigint,
    -- What its parts may still take up.
    room_bytes  bigint  NOT NULL,
    frequency   integer NOT NULL,
    depth       integer,
    query       text    NOT NULL
);

-- Each agent that was asked. A capture's status follows from these rows and the time, and is not stored.
CREATE TABLE capture_agents (
    capture_id  bigint  NOT NULL REFERENCES captures ON DELETE CASCADE,
    instance    uuid    NOT NULL,
    answered_ns bigint,
    -- 0 if it has declined.
    threads     bigint,
    parts       bigint  NOT NULL DEFAULT 0,
    -- How many parts there are, once the last has come.
    all_parts   bigint,
    elapsed_ns  bigint  NOT NULL DEFAULT 0,
    -- Whether a part found no room.
    is_cut      boolean NOT NULL DEFAULT false,
    node        bytea   NOT NULL,
    PRIMARY KEY (capture_id, instance)
);

-- What the selector matched in one batch, in the batch format. It refers to no dictionary, so it outlasts the chunks.
CREATE TABLE capture_parts (
    capture_id bigint NOT NULL REFERENCES captures ON DELETE CASCADE,
    instance   uuid   NOT NULL,
    part       bigint NOT NULL,
    body       bytea  NOT NULL,
    PRIMARY KEY (capture_id, instance, part)
);
ALTER TABLE capture_parts ALTER COLUMN body SET STORAGE EXTERNAL;
