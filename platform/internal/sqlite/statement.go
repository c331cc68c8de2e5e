package sqlite

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"modernc.org/libc"
	lib "modernc.org/sqlite/lib"
)

// timeLayouts are those that SQLite and its drivers write.
var timeLayouts = []string{
	"2006-01-02 15:04:05.999999999Z07:00", "2006-01-02 15:04:05.999999999 -0700 MST", time.RFC3339Nano,
	time.DateTime, "2006-01-02T15:04:05", "2006-01-02 15:04", "2006-01-02T15:04", time.DateOnly,
}

// storedTimeLayout is how times are written to the database. They are compared as
// text, so it must never change.
const storedTimeLayout = "2006-01-02 15:04:05.999999999-07:00"

// statement is a prepared statement. It holds only the text, which is compiled for
// each use.
type statement struct {
	conn *conn
	text string
}

func (c *conn) Prepare(text string) (driver.Stmt, error) { return statement{c, text}, nil }

func (statement) Close() error  { return nil }
func (statement) NumInput() int { return -1 }

// Exec and Query are required, but database/sql calls only their Context forms.
func (statement) Exec([]driver.Value) (driver.Result, error) { return nil, errors.ErrUnsupported }
func (statement) Query([]driver.Value) (driver.Rows, error)  { return nil, errors.ErrUnsupported }

func (s statement) ExecContext(ctx context.Context, args []driver.NamedValue) (driver.Result, error) {
	return s.conn.ExecContext(ctx, s.text, args)
}

func (s statement) QueryContext(ctx context.Context, args []driver.NamedValue) (driver.Rows, error) {
	return s.conn.QueryContext(ctx, s.text, args)
}

type result struct{ lastID, changed int64 }

func (r result) LastInsertId() (int64, error) { return r.lastID, nil }
func (r result) RowsAffected() (int64, error) { return r.changed, nil }

func (c *conn) ExecContext(ctx context.Context, text string, args []driver.NamedValue) (driver.Result, error) {
	r, err := c.run(ctx, text, args)
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(r.drain(), r.Close()); err != nil {
		return nil, err
	}
	return result{lib.Xsqlite3_last_insert_rowid(c.tls, c.db), lib.Xsqlite3_changes64(c.tls, c.db)}, nil
}

func (c *conn) QueryContext(ctx context.Context, text string, args []driver.NamedValue) (driver.Rows, error) {
	r, err := c.run(ctx, text, args)
	if err != nil {
		return nil, err
	}
	return r, nil
}

// run carries out each statement of the text, and the last one up to its first row.
func (c *conn) run(ctx context.Context, text string, args []driver.NamedValue) (*rows, error) {
	if c.inTx && c.autocommits() {
		return nil, sql.ErrTxDone
	}
	cText, err := libc.CString(text)
	if err != nil {
		return nil, err
	}
	defer libc.Xfree(c.tls, cText)
	r := &rows{conn: c, ctx: ctx, stopWatching: c.interruptOn(ctx)}
	for rest := cText; libc.GoBytes(rest, 1)[0] != 0; {
		if rest, err = r.start(rest, args); err != nil {
			_ = r.Close()
			return nil, err
		}
	}
	return r, nil
}

// rows is a running statement.
type rows struct {
	conn         *conn
	ctx          context.Context
	stopWatching func()
	stmt         uintptr
	// onRow is true while the statement is on a row, and taken once Next has returned that row.
	onRow, taken bool
}

// start finishes the current statement, runs the first one of the text up to its first
// row, and returns the text after it.
func (r *rows) start(text uintptr, args []driver.NamedValue) (rest uintptr, err error) {
	c := r.conn
	out := c.tls.Alloc(2 * pointerBytes)
	defer c.tls.Free(2 * pointerBytes)
	if err := c.check(lib.Xsqlite3_prepare_v2(c.tls, c.db, text, -1, out, out+pointerBytes)); err != nil {
		return 0, cmp.Or(r.ctx.Err(), err)
	}
	next, rest := libc.AtomicLoadPUintptr(out), libc.AtomicLoadPUintptr(out+pointerBytes)
	if next == 0 { // Only a comment or white space.
		return rest, nil
	}
	err = cmp.Or(r.drain(), r.finalize())
	r.stmt = next
	if err != nil {
		return 0, err
	}
	for index := range lib.Xsqlite3_bind_parameter_count(c.tls, next) {
		if err := r.bind(index+1, args); err != nil {
			return 0, err
		}
	}
	return rest, r.step()
}

// step moves the statement to its next row, or to its end.
func (r *rows) step() error {
	r.onRow = false
	if err := r.ctx.Err(); err != nil {
		return err
	}
	code := lib.Xsqlite3_step(r.conn.tls, r.stmt)
	r.onRow = code == lib.SQLITE_ROW
	if r.onRow || code == lib.SQLITE_DONE {
		return nil
	}
	return cmp.Or(r.ctx.Err(), r.conn.check(code))
}

// drain runs the statement to its end, discarding its rows.
func (r *rows) drain() (err error) {
	for r.onRow {
		err = r.step()
	}
	return err
}

func (r *rows) finalize() error {
	stmt := r.stmt
	r.stmt = 0
	return r.conn.check(lib.Xsqlite3_finalize(r.conn.tls, stmt))
}

func (r *rows) Close() error {
	r.stopWatching()
	return r.finalize()
}

// argument finds the value of a parameter, which is written as ?, $1, ?1 or :name.
func (r *rows) argument(index int32, args []driver.NamedValue) (driver.Value, error) {
	position := int(index) - 1
	if name := libc.GoString(lib.Xsqlite3_bind_parameter_name(r.conn.tls, r.stmt, index)); name != "" {
		position = slices.IndexFunc(args, func(arg driver.NamedValue) bool {
			return name[1:] == arg.Name || name[1:] == strconv.Itoa(arg.Ordinal)
		})
	}
	if position < 0 || position >= len(args) {
		return nil, fmt.Errorf("no argument for parameter %d", index)
	}
	return args[position].Value, nil
}

func (r *rows) bind(index int32, args []driver.NamedValue) error {
	value, err := r.argument(index, args)
	if err != nil {
		return err
	}
	c := r.conn
	switch value := value.(type) {
	case nil:
		return nil // A parameter is NULL until it is bound.
	case int64:
		return c.check(lib.Xsqlite3_bind_int64(c.tls, r.stmt, index, value))
	case float64:
		return c.check(lib.Xsqlite3_bind_double(c.tls, r.stmt, index, value))
	case bool:
		return c.check(lib.Xsqlite3_bind_int(c.tls, r.stmt, index, libc.Bool32(value)))
	case time.Time:
		return bindBytes(r, index, value.Format(storedTimeLayout), lib.Xsqlite3_bind_text)
	case string:
		return bindBytes(r, index, value, lib.Xsqlite3_bind_text)
	case []byte:
		if value == nil {
			return nil
		}
		return bindBytes(r, index, value, lib.Xsqlite3_bind_blob)
	}
	return fmt.Errorf("parameter %d is a %T, which SQLite cannot store", index, value)
}

// bindBytes binds text or a blob, by way of a copy in SQLite's memory.
func bindBytes[T string | []byte](r *rows, index int32, value T, bind func(*libc.TLS, uintptr, int32, uintptr, int32, uintptr) int32) error {
	c := r.conn
	if len(value) >= math.MaxInt32 {
		return fmt.Errorf("parameter %d is over 2 GiB", index)
	}
	// One byte more, so that an empty value has an address and is not NULL.
	copied := lib.Xsqlite3_malloc(c.tls, int32(len(value))+1)
	if copied == 0 {
		return fmt.Errorf("no memory for parameter %d", index)
	}
	defer lib.Xsqlite3_free(c.tls, copied)
	copy(libc.GoBytes(copied, len(value)), value)
	return c.check(bind(c.tls, r.stmt, index, copied, int32(len(value)), lib.SQLITE_TRANSIENT))
}

func (r *rows) Columns() []string {
	names := make([]string, lib.Xsqlite3_column_count(r.conn.tls, r.stmt))
	for i := range names {
		names[i] = libc.GoString(lib.Xsqlite3_column_name(r.conn.tls, r.stmt, int32(i)))
	}
	return names
}

func (r *rows) ColumnTypeDatabaseTypeName(column int) string {
	return strings.ToUpper(libc.GoString(lib.Xsqlite3_column_decltype(r.conn.tls, r.stmt, int32(column))))
}

func (r *rows) Next(values []driver.Value) error {
	if r.onRow && r.taken {
		if err := r.step(); err != nil {
			return err
		}
	}
	if !r.onRow {
		return io.EOF
	}
	r.taken = true
	for i := range values {
		values[i] = r.value(int32(i))
	}
	return nil
}

// value returns a column of the current row. Text in a column that is declared as a
// date or a time comes back as a [time.Time].
func (r *rows) value(column int32) driver.Value {
	tls := r.conn.tls
	kind := lib.Xsqlite3_column_type(tls, r.stmt, column)
	switch kind {
	case lib.SQLITE_NULL:
		return nil
	case lib.SQLITE_INTEGER:
		return lib.Xsqlite3_column_int64(tls, r.stmt, column)
	case lib.SQLITE_FLOAT:
		return lib.Xsqlite3_column_double(tls, r.stmt, column)
	}
	content := libc.GoBytes(lib.Xsqlite3_column_blob(tls, r.stmt, column), int(lib.Xsqlite3_column_bytes(tls, r.stmt, column)))
	if kind == lib.SQLITE_BLOB {
		return slices.Clone(content)
	}
	text := string(content)
	switch r.ColumnTypeDatabaseTypeName(int(column)) {
	case "DATE", "DATETIME", "TIMESTAMP":
		for _, layout := range timeLayouts {
			if moment, err := time.ParseInLocation(layout, text, time.UTC); err == nil {
				return moment
			}
		}
	}
	return text
}
