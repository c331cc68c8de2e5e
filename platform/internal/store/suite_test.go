package store_test

import (
	"database/sql"
	"net/url"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/platform/internal/dbtime"
	"github.com/appbahn/tunnel/platform/internal/store"
	"github.com/appbahn/tunnel/platform/internal/testdb"
	"github.com/appbahn/tunnel/platform/internal/uuidv7"
	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

const roomy = 1_000_000

var firstPage = admin.Page{Size: 100}

// database is an empty one, and a way around the store to it.
type database struct {
	dialect string
	options store.Options
	raw     *sql.DB
}

func newSQLite(t *testing.T) database {
	// The characters that an SQLite URI gives a meaning.
	dir := filepath.Join(t.TempDir(), "my data #1 100%")
	require.NoError(t, os.Mkdir(dir, 0o700))
	source := "file:" + (&url.URL{Path: filepath.Join(dir, store.SQLiteFile)}).EscapedPath() + "?_pragma=busy_timeout(10000)"
	return database{"sqlite", store.Options{DataDir: dir, MaxConnections: 4}, connect(t, "sqlite", source)}
}

func newPostgres(t *testing.T) database {
	address := testdb.Schema(t)
	return database{"postgres", store.Options{URL: address, MaxConnections: 4}, connect(t, "pgx", address)}
}

func connect(t *testing.T, driver, source string) *sql.DB {
	db, err := sql.Open(driver, source)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, db.Close()) })
	return db
}

func (d database) open(t *testing.T) *store.Store {
	s, err := store.Open(t.Context(), d.options)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}

func onBothDatabases(t *testing.T, test func(*testing.T, database)) {
	t.Parallel()
	for name, create := range map[string]func(*testing.T) database{"sqlite": newSQLite, "postgres": newPostgres} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, create(t))
		})
	}
}

// onBoth runs a test on stores that have the approved clusters a and b.
func onBoth(t *testing.T, test func(*testing.T, *store.Store)) {
	onBothDatabases(t, func(t *testing.T, d database) {
		s := d.open(t)
		approve(t, s, "a", "b")
		test(t, s)
	})
}

func approve(t *testing.T, s *store.Store, names ...string) {
	for _, name := range names {
		require.NoError(t, s.Tx(t.Context(), func(tx *store.Store) error {
			require.NoError(t, tx.CreateCluster(t.Context(), name))
			cluster := must(tx.LockCluster(t.Context(), name))(t)
			cluster.Status, cluster.Fingerprint = protocol.StatusApproved, "key-of-"+name
			return tx.SaveCluster(t.Context(), cluster)
		}))
	}
}

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		require.NoError(t, err)
		return value
	}
}

func newCommand(cluster, payload string) *store.Command {
	return &store.Command{
		ID: uuidv7.New(), ClusterName: cluster, Type: protocol.CommandPing, State: admin.StateQueued,
		CreatedAt: dbtime.Now(), Payload: []byte(payload),
	}
}

func ack(t *testing.T, s *store.Store, command *store.Command) *store.Ack {
	a := &store.Ack{ID: command.ID, ClusterName: command.ClusterName, State: admin.StateSucceeded, Response: []byte(`{"status":"Ok"}`)}
	require.NoError(t, s.StoreAcks(t.Context(), []*store.Ack{a}))
	return a
}

func backlog(t *testing.T, s *store.Store, cluster string) []*store.Command {
	pages, err := s.ReadBacklogs(t.Context(), []store.Backlog{{ClusterName: cluster, Through: roomy, MaxCommands: roomy, MaxBytes: 1 << 30}})
	require.NoError(t, err)
	return pages[0].Commands
}

func sequences(commands []*store.Command) []int64 {
	numbers := []int64{}
	for _, command := range commands {
		numbers = append(numbers, command.Sequence)
	}
	return numbers
}

// enqueue adds commands to one cluster's queue, and returns the first.
func enqueue(t *testing.T, s *store.Store, commands ...*store.Command) *store.Command {
	require.NoError(t, s.Tx(t.Context(), func(tx *store.Store) error {
		queue := must(tx.LockQueues(t.Context(), []string{commands[0].ClusterName}))(t)[0]
		for i, command := range commands {
			command.Sequence = queue.LastSequence + int64(i+1)
		}
		return tx.InsertCommands(t.Context(), commands)
	}))
	return commands[0]
}
