-- +goose Up

-- A cluster has three rows, so that heartbeats, enqueues and event batches
-- never wait for each other's locks. Lock them in the order tunnel_report,
-- tunnel_queue, cluster. There are no foreign keys: their checks would cost on
-- every command, and deleting a cluster takes those locks.
CREATE TABLE cluster (
    name                  text COLLATE "C" PRIMARY KEY,
    status                text NOT NULL,
    public_key            text NOT NULL DEFAULT '',
    fingerprint           text NOT NULL DEFAULT '',
    next_public_key       text NOT NULL DEFAULT '',
    next_fingerprint      text NOT NULL DEFAULT '',
    retired_fingerprint   text NOT NULL DEFAULT '',
    approved_by           text NOT NULL DEFAULT '',
    labels                text NOT NULL DEFAULT '{}',
    cluster_uid           text NOT NULL DEFAULT '',
    copied_uid            text NOT NULL DEFAULT '',
    copied_at             timestamptz,
    session_id            text NOT NULL DEFAULT '',
    instance_id           text NOT NULL DEFAULT '',
    polling               boolean NOT NULL DEFAULT false,
    poll_cause            text NOT NULL DEFAULT '',
    disconnect_reason     text NOT NULL DEFAULT '',
    operator_version      text NOT NULL DEFAULT '',
    protocol_version      integer NOT NULL DEFAULT 0,
    command_types         text NOT NULL DEFAULT '',
    features              text NOT NULL DEFAULT '',
    clock_skew_ms         bigint NOT NULL DEFAULT 0,
    connected_at          timestamptz,
    last_heartbeat_at     timestamptz,
    last_uplink_at        timestamptz,
    delivered_sequence    bigint NOT NULL DEFAULT 0,
    admin_config_in_force bigint NOT NULL DEFAULT 0,
    quota_rbac_in_force   bigint NOT NULL DEFAULT 0,
    created_at            timestamptz NOT NULL
) WITH (fillfactor = 70);

CREATE TABLE tunnel_queue (
    cluster_name          text COLLATE "C" PRIMARY KEY,
    last_sequence         bigint NOT NULL DEFAULT 0,
    -- At least this many commands are final. It is counted again only when the
    -- queue looks full, so that an ack never touches this row.
    finished_floor        bigint NOT NULL DEFAULT 0,
    -- Here, so that whoever learns of a command also learns of the snapshots before it.
    admin_config_revision bigint NOT NULL DEFAULT 0,
    quota_rbac_revision   bigint NOT NULL DEFAULT 0
) WITH (fillfactor = 50);

CREATE TABLE tunnel_report (
    cluster_name      text COLLATE "C" PRIMARY KEY,
    instance_id       text NOT NULL DEFAULT '',
    sequence          bigint NOT NULL DEFAULT 0,
    -- Counts events across instances, to tell what was reported after a sync began.
    mark              bigint NOT NULL DEFAULT 0,
    last_full_sync_at timestamptz
);

CREATE TABLE tunnel_offered_key (
    cluster_name  text COLLATE "C" NOT NULL,
    fingerprint   text NOT NULL,
    public_key    text NOT NULL,
    rejected      boolean NOT NULL DEFAULT false,
    first_seen_at timestamptz NOT NULL,
    last_seen_at  timestamptz NOT NULL,
    PRIMARY KEY (cluster_name, fingerprint)
);

CREATE TABLE tunnel_command (
    -- A version 7 UUID, so that retention can walk this index by age.
    id              uuid PRIMARY KEY,
    sequence        bigint NOT NULL,
    created_at      timestamptz NOT NULL,
    expires_at      timestamptz,
    finished_at     timestamptz,
    rollout_id      uuid,
    may_still_run   boolean NOT NULL DEFAULT false,
    cluster_name    text COLLATE "C" NOT NULL,
    type            text NOT NULL,
    -- Stays Queued until final: cluster.delivered_sequence tells Delivered.
    state           text NOT NULL DEFAULT 'Queued',
    summary         text NOT NULL DEFAULT '',
    actor           text NOT NULL DEFAULT '',
    idempotency_key text COLLATE "C",
    request_hash    bytea,
    response        bytea,
    -- Null once final, and in a rollout, which holds one copy for all.
    payload         bytea
) WITH (autovacuum_vacuum_scale_factor = 0.05);
CREATE INDEX tunnel_command_history ON tunnel_command (cluster_name, sequence);
CREATE INDEX tunnel_command_unfinished ON tunnel_command (cluster_name, sequence) WHERE state = 'Queued';
CREATE INDEX tunnel_command_expiry ON tunnel_command (expires_at) WHERE state = 'Queued' AND expires_at IS NOT NULL;
CREATE INDEX tunnel_command_rollout ON tunnel_command (rollout_id, cluster_name) WHERE rollout_id IS NOT NULL;
CREATE INDEX tunnel_command_rollout_unfinished ON tunnel_command (rollout_id) WHERE state = 'Queued' AND rollout_id IS NOT NULL;
CREATE UNIQUE INDEX tunnel_command_idempotency ON tunnel_command (idempotency_key, cluster_name) WHERE idempotency_key IS NOT NULL;

CREATE TABLE tunnel_rollout (
    id              uuid PRIMARY KEY,
    selector        text NOT NULL,
    type            text NOT NULL,
    summary         text NOT NULL,
    actor           text NOT NULL,
    total           integer NOT NULL,
    idempotency_key text UNIQUE,
    request_hash    bytea,
    payload         bytea,
    created_at      timestamptz NOT NULL,
    finished_at     timestamptz
);
CREATE INDEX tunnel_rollout_finished ON tunnel_rollout (finished_at);

CREATE TABLE tunnel_snapshot (
    cluster_name text COLLATE "C" NOT NULL,
    kind         text NOT NULL,
    revision     bigint NOT NULL,
    content      bytea NOT NULL,
    PRIMARY KEY (cluster_name, kind)
);

CREATE TABLE tunnel_resource (
    cluster_name text COLLATE "C" NOT NULL,
    -- In lower case.
    kind         text COLLATE "C" NOT NULL,
    namespace    text COLLATE "C" NOT NULL,
    name         text COLLATE "C" NOT NULL,
    api_group    text COLLATE "C" NOT NULL,
    uid          text NOT NULL,
    truncated    boolean NOT NULL,
    mark         bigint NOT NULL,
    observed_at  timestamptz NOT NULL,
    content      bytea NOT NULL,
    PRIMARY KEY (cluster_name, kind, namespace, name, api_group)
);

CREATE TABLE tunnel_sync_chunk (
    cluster_name text COLLATE "C" NOT NULL,
    sync_id      text COLLATE "C" NOT NULL,
    chunk_index  bigint NOT NULL,
    complete     boolean NOT NULL,
    mark         bigint NOT NULL,
    PRIMARY KEY (cluster_name, sync_id, chunk_index)
);

CREATE TABLE tunnel_event (
    cluster_name  text COLLATE "C" NOT NULL,
    digest        text COLLATE "C" NOT NULL,
    api_version   text NOT NULL,
    kind          text NOT NULL,
    namespace     text NOT NULL,
    name          text NOT NULL,
    uid           text NOT NULL,
    severity      text NOT NULL,
    reason        text NOT NULL,
    message       text NOT NULL,
    count         bigint NOT NULL,
    first_seen_at timestamptz NOT NULL,
    last_seen_at  timestamptz NOT NULL,
    PRIMARY KEY (cluster_name, digest)
);
CREATE INDEX tunnel_event_recent ON tunnel_event (cluster_name, last_seen_at, digest);
CREATE INDEX tunnel_event_age ON tunnel_event (last_seen_at);

CREATE TABLE tunnel_admission (
    id           bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    cluster_name text COLLATE "C" NOT NULL,
    api_version  text NOT NULL,
    kind         text NOT NULL,
    namespace    text NOT NULL,
    name         text NOT NULL,
    uid          text NOT NULL,
    allowed      boolean NOT NULL,
    username     text NOT NULL,
    operation    text NOT NULL,
    reason       text NOT NULL,
    created_at   timestamptz NOT NULL
);
CREATE INDEX tunnel_admission_cluster ON tunnel_admission (cluster_name, id);
CREATE INDEX tunnel_admission_age ON tunnel_admission (created_at);

CREATE TABLE tunnel_audit (
    id           bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    actor        text NOT NULL,
    action       text NOT NULL,
    cluster_name text COLLATE "C" NOT NULL,
    target       text NOT NULL,
    detail       text NOT NULL,
    created_at   timestamptz NOT NULL
);
CREATE INDEX tunnel_audit_cluster ON tunnel_audit (cluster_name, id);
CREATE INDEX tunnel_audit_age ON tunnel_audit (created_at);

CREATE TABLE tunnel_join_token (
    id         text COLLATE "C" PRIMARY KEY,
    hash       text NOT NULL UNIQUE,
    uses       integer NOT NULL,
    used       integer NOT NULL DEFAULT 0,
    labels     text NOT NULL DEFAULT '{}',
    created_by text NOT NULL,
    created_at timestamptz NOT NULL,
    expires_at timestamptz NOT NULL,
    revoked_at timestamptz
);

CREATE TABLE tunnel_admin_token (
    name       text COLLATE "C" PRIMARY KEY,
    hash       text NOT NULL UNIQUE,
    role       text NOT NULL,
    created_by text NOT NULL,
    created_at timestamptz NOT NULL,
    expires_at timestamptz,
    revoked_at timestamptz
);

CREATE TABLE tunnel_console_session (
    hash       text PRIMARY KEY,
    token_hash text NOT NULL,
    expires_at timestamptz NOT NULL
);
