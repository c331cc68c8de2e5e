package store

import (
	"bytes"
	"context"
	"time"
)

// enqueueSQL numbers and inserts the commands of many clusters in one
// statement. Holding the counter rows to the commit keeps numbers in commit
// order and without gaps; locking them in order avoids deadlocks; and the
// timeout keeps one cluster's long transaction from holding up the rest.
const enqueueSQL = `
WITH locked AS (
	SELECT q.cluster_name, wanted.count
	FROM tunnel_queue q JOIN unnest($1::text[], $2::bigint[]) wanted(name, count) ON wanted.name = q.cluster_name
	WHERE q.last_sequence + wanted.count - q.finished_floor <= $3 AND set_config('lock_timeout', '250ms', true) <> ''
	ORDER BY q.cluster_name FOR UPDATE OF q
), bumped AS (
	UPDATE tunnel_queue q SET last_sequence = q.last_sequence + locked.count
	FROM locked WHERE q.cluster_name = locked.cluster_name
	RETURNING q.cluster_name, q.last_sequence - locked.count AS base, q.admin_config_revision, q.quota_rbac_revision
), inserted AS (
	INSERT INTO tunnel_command (id, cluster_name, sequence, type, summary, actor, idempotency_key, request_hash, created_at, expires_at, payload)
	SELECT c.id, c.cluster_name, bumped.base + c.position, c.type, c.summary, c.actor, c.key, c.hash, c.created_at, c.expires_at,
		substring($16::bytea FROM c.payload_start FOR c.payload_length)
	FROM ROWS FROM (unnest($4::uuid[]), unnest($5::text[]), unnest($6::bigint[]), unnest($7::text[]), unnest($8::text[]), unnest($9::text[]),
		unnest($10::text[]), unnest($11::bytea[]), unnest($12::timestamptz[]), unnest($13::timestamptz[]), unnest($14::int[]), unnest($15::int[]))
		c(id, cluster_name, position, type, summary, actor, key, hash, created_at, expires_at, payload_start, payload_length)
	JOIN bumped ON bumped.cluster_name = c.cluster_name
	RETURNING id, cluster_name, type, summary, actor, created_at
), audited AS (
	INSERT INTO tunnel_audit (actor, action, cluster_name, target, detail, created_at)
	SELECT actor, '` + ActionEnqueue + `', cluster_name, id::text, rtrim(type || ' ' || summary), created_at FROM inserted WHERE actor <> ''
)
SELECT * FROM bumped`

// TryEnqueue decides the submissions that need no second look, quickly, and
// leaves the others to Enqueue: those for a queue that is locked, missing or
// nearly full, and repeats. With an error, they may or may not be stored.
func (s *Store) TryEnqueue(ctx context.Context, submissions []*Submission, maxUnfinished int64) error {
	if !s.postgres {
		return s.Enqueue(ctx, submissions, maxUnfinished)
	}
	began := time.Now()
	submissions, err := s.withoutKnownKeys(ctx, submissions)
	if err != nil || len(submissions) == 0 {
		return err
	}
	starts, err := s.insertCommands(ctx, submissions, maxUnfinished)
	if lostRace(err) {
		return nil
	}
	if err != nil {
		return err
	}
	for _, submission := range submissions {
		if start := starts[submission.ClusterName]; start != nil {
			for _, command := range submission.Commands {
				start.LastSequence++
				command.Sequence = start.LastSequence
			}
			submission.Decided, submission.Added = true, submission.Commands
			submission.Revisions, submission.Began = start.Revisions, began
		}
	}
	return nil
}

// withoutKnownKeys keeps a retry from failing its whole group on the unique index.
func (s *Store) withoutKnownKeys(ctx context.Context, submissions []*Submission) ([]*Submission, error) {
	var keys []string
	for _, submission := range submissions {
		for _, command := range submission.Commands {
			if command.IdempotencyKey != nil {
				keys = append(keys, *command.IdempotencyKey)
			}
		}
	}
	if len(keys) == 0 {
		return submissions, nil
	}
	rows, err := s.queryAmong(ctx, "SELECT cluster_name, idempotency_key FROM tunnel_command WHERE idempotency_key", "text", keys)
	if err != nil {
		return nil, err
	}
	known := map[idempotencyKey]bool{}
	err = eachRow(rows, func() error {
		var key idempotencyKey
		err := rows.Scan(&key.clusterName, &key.key)
		known[key] = true
		return err
	})
	var fresh []*Submission
	for _, submission := range submissions {
		if claimKeys(known, submission) {
			fresh = append(fresh, submission)
		}
	}
	return fresh, err
}

func claimKeys(known map[idempotencyKey]bool, submission *Submission) bool {
	for _, command := range submission.Commands {
		if command.IdempotencyKey == nil {
			continue
		}
		key := idempotencyKey{command.ClusterName, *command.IdempotencyKey}
		if known[key] {
			return false
		}
		known[key] = true
	}
	return true
}

// insertCommands returns, for each cluster that took its commands, the head of its queue before them.
func (s *Store) insertCommands(ctx context.Context, submissions []*Submission, maxUnfinished int64) (map[string]*Head, error) {
	var c commandArrays
	perCluster := map[string]int64{}
	for _, submission := range submissions {
		for _, command := range submission.Commands {
			perCluster[submission.ClusterName]++
			c.add(command, perCluster[submission.ClusterName])
		}
	}
	var names []string
	var counts []int64
	for name, count := range perCluster {
		names, counts = append(names, name), append(counts, count)
	}
	rows, err := s.query(ctx, enqueueSQL, s.planOnce(), names, counts, maxUnfinished, c.ids, c.clusters, c.positions,
		c.types, c.summaries, c.actors, c.keys, c.hashes, c.created, c.expires, c.payloadStarts, c.payloadLengths, bytes.Join(c.payloads, nil))
	if err != nil {
		return nil, err
	}
	starts := make(map[string]*Head, len(names))
	return starts, eachRow(rows, func() error {
		var name string
		var start Head
		err := rows.Scan(&name, &start.LastSequence, &start.Revisions.AdminConfig, &start.Revisions.QuotaRBAC)
		starts[name] = &start
		return err
	})
}

// commandArrays holds commands column by column, as unnest takes them.
type commandArrays struct {
	ids                                [][16]byte
	positions                          []int64
	clusters, types, summaries, actors []string
	keys                               []*string
	created                            []time.Time
	expires                            []*time.Time
	hashes                             [][]byte
	// Payloads travel joined into one value, which PostgreSQL copies less often than an array.
	payloads                      [][]byte
	payloadStarts, payloadLengths []int
	payloadBytes                  int
}

func (a *commandArrays) add(c *Command, position int64) {
	a.ids, a.positions = append(a.ids, binaryID(c.ID)), append(a.positions, position)
	a.clusters, a.types = append(a.clusters, c.ClusterName), append(a.types, string(c.Type))
	a.summaries, a.actors = append(a.summaries, c.Summary), append(a.actors, c.Actor)
	a.keys, a.hashes = append(a.keys, c.IdempotencyKey), append(a.hashes, c.RequestHash)
	a.created, a.expires = append(a.created, c.CreatedAt), append(a.expires, c.ExpiresAt)
	a.payloadStarts, a.payloadLengths = append(a.payloadStarts, a.payloadBytes+1), append(a.payloadLengths, len(c.Payload))
	a.payloads, a.payloadBytes = append(a.payloads, c.Payload), a.payloadBytes+len(c.Payload)
}
