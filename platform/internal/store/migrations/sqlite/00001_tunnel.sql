-- +goose Up

-- The PostgreSQL migration of the same number explains the tables.

CREATE TABLE cluster (
    name                  text PRIMARY KEY,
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
    copied_at             datetime,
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
    connected_at          datetime,
    last_heartbeat_at     datetime,
    last_uplink_at        datetime,
    delivered_sequence    bigint NOT NULL DEFAULT 0,
    admin_config_in_force bigint NOT NULL DEFAULT 0,
    quota_rbac_in_force   bigint NOT NULL DEFAULT 0,
    created_at            datetime NOT NULL
);

CREATE TABLE tunnel_queue (
    cluster_name          text PRIMARY KEY,
    last_sequence         bigint NOT NULL DEFAULT 0,
    finished_floor        bigint NOT NULL DEFAULT 0,
    admin_config_revision bigint NOT NULL DEFAULT 0,
    quota_rbac_revision   bigint NOT NULL DEFAULT 0
);

CREATE TABLE tunnel_report (
    cluster_name      text PRIMARY KEY,
    instance_id       text NOT NULL DEFAULT '',
    sequence          bigint NOT NULL DEFAULT 0,
    mark              bigint NOT NULL DEFAULT 0,
    last_full_sync_at datetime
);

CREATE TABLE tunnel_offered_key (
    cluster_name  text NOT NULL,
    fingerprint   text NOT NULL,
    public_key    text NOT NULL,
    rejected      boolean NOT NULL DEFAULT false,
    first_seen_at datetime NOT NULL,
    last_seen_at  datetime NOT NULL,
    PRIMARY KEY (cluster_name, fingerprint)
);

CREATE TABLE tunnel_command (
    id              text PRIMARY KEY,
    sequence        bigint NOT NULL,
    created_at      datetime NOT NULL,
    expires_at      datetime,
    finished_at     datetime,
    rollout_id      text,
    may_still_run   boolean NOT NULL DEFAULT false,
    cluster_name    text NOT NULL,
    type            text NOT NULL,
    state           text NOT NULL DEFAULT 'Queued',
    summary         text NOT NULL DEFAULT '',
    actor           text NOT NULL DEFAULT '',
    idempotency_key text,
    request_hash    blob,
    response        blob,
    payload         blob
);
CREATE INDEX tunnel_command_history ON tunnel_command (cluster_name, sequence);
CREATE INDEX tunnel_command_unfinished ON tunnel_command (cluster_name, sequence) WHERE state = 'Queued';
CREATE INDEX tunnel_command_expiry ON tunnel_command (expires_at) WHERE state = 'Queued' AND expires_at IS NOT NULL;
CREATE INDEX tunnel_command_rollout ON tunnel_command (rollout_id, cluster_name) WHERE rollout_id IS NOT NULL;
CREATE INDEX tunnel_command_rollout_unfinished ON tunnel_command (rollout_id) WHERE state = 'Queued' AND rollout_id IS NOT NULL;
CREATE UNIQUE INDEX tunnel_command_idempotency ON tunnel_command (idempotency_key, cluster_name) WHERE idempotency_key IS NOT NULL;

CREATE TABLE tunnel_rollout (
    id              text PRIMARY KEY,
    selector        text NOT NULL,
    type            text NOT NULL,
    summary         text NOT NULL,
    actor           text NOT NULL,
    total           integer NOT NULL,
    idempotency_key text UNIQUE,
    request_hash    blob,
    payload         blob,
    created_at      datetime NOT NULL,
    finished_at     datetime
);
CREATE INDEX tunnel_rollout_finished ON tunnel_rollout (finished_at);

CREATE TABLE tunnel_snapshot (
    cluster_name text NOT NULL,
    kind         text NOT NULL,
    revision     bigint NOT NULL,
    content      blob NOT NULL,
    PRIMARY KEY (cluster_name, kind)
);

CREATE TABLE tunnel_resource (
    cluster_name text NOT NULL,
    kind         text NOT NULL,
    namespace    text NOT NULL,
    name         text NOT NULL,
    api_group    text NOT NULL,
    uid          text NOT NULL,
    truncated    boolean NOT NULL,
    mark         bigint NOT NULL,
    observed_at  datetime NOT NULL,
    content      blob NOT NULL,
    PRIMARY KEY (cluster_name, kind, namespace, name, api_group)
);

CREATE TABLE tunnel_sync_chunk (
    cluster_name text NOT NULL,
    sync_id      text NOT NULL,
    chunk_index  bigint NOT NULL,
    complete     boolean NOT NULL,
    mark         bigint NOT NULL,
    PRIMARY KEY (cluster_name, sync_id, chunk_index)
);

CREATE TABLE tunnel_event (
    cluster_name  text NOT NULL,
    digest        text NOT NULL,
    api_version   text NOT NULL,
    kind          text NOT NULL,
    namespace     text NOT NULL,
    name          text NOT NULL,
    uid           text NOT NULL,
    severity      text NOT NULL,
    reason        text NOT NULL,
    message       text NOT NULL,
    count         bigint NOT NULL,
    first_seen_at datetime NOT NULL,
    last_seen_at  datetime NOT NULL,
    PRIMARY KEY (cluster_name, digest)
);
CREATE INDEX tunnel_event_recent ON tunnel_event (cluster_name, last_seen_at, digest);
CREATE INDEX tunnel_event_age ON tunnel_event (last_seen_at);

CREATE TABLE tunnel_admission (
    id           integer PRIMARY KEY AUTOINCREMENT,
    cluster_name text NOT NULL,
    api_version  text NOT NULL,
    kind         text NOT NULL,
    namespace    text NOT NULL,
    name         text NOT NULL,
    uid          text NOT NULL,
    allowed      boolean NOT NULL,
    username     text NOT NULL,
    operation    text NOT NULL,
    reason       text NOT NULL,
    created_at   datetime NOT NULL
);
CREATE INDEX tunnel_admission_cluster ON tunnel_admission (cluster_name, id);
CREATE INDEX tunnel_admission_age ON tunnel_admission (created_at);

CREATE TABLE tunnel_audit (
    id           integer PRIMARY KEY AUTOINCREMENT,
    actor        text NOT NULL,
    action       text NOT NULL,
    cluster_name text NOT NULL,
    target       text NOT NULL,
    detail       text NOT NULL,
    created_at   datetime NOT NULL
);
CREATE INDEX tunnel_audit_cluster ON tunnel_audit (cluster_name, id);
CREATE INDEX tunnel_audit_age ON tunnel_audit (created_at);

CREATE TABLE tunnel_join_token (
    id         text PRIMARY KEY,
    hash       text NOT NULL UNIQUE,
    uses       integer NOT NULL,
    used       integer NOT NULL DEFAULT 0,
    labels     text NOT NULL DEFAULT '{}',
    created_by text NOT NULL,
    created_at datetime NOT NULL,
    expires_at datetime NOT NULL,
    revoked_at datetime
);

CREATE TABLE tunnel_admin_token (
    name       text PRIMARY KEY,
    hash       text NOT NULL UNIQUE,
    role       text NOT NULL,
    created_by text NOT NULL,
    created_at datetime NOT NULL,
    expires_at datetime,
    revoked_at datetime
);

CREATE TABLE tunnel_console_session (
    hash       text PRIMARY KEY,
    token_hash text NOT NULL,
    expires_at datetime NOT NULL
);
