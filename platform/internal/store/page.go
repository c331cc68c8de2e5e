package store

import (
	"database/sql"

	"gorm.io/gorm"

	"github.com/appbahn/tunnel/platform/internal/paging"
	"github.com/appbahn/tunnel/platform/internal/safetext"
	"github.com/appbahn/tunnel/protocol/admin"
)

// maxPageBytes ends a page of large rows early, to bound a reply's memory.
const maxPageBytes = 16 << 20

// keyset pages a list by the key K of its last row, so that a page costs the
// same wherever it starts.
type keyset[Row, K any] struct {
	order string
	after func(query *gorm.DB, key K) *gorm.DB
	key   func(Row) K
	// size is nil where rows are small.
	size func(Row) int
}

// byColumn pages by one unique column.
func byColumn[Row, K any](column string, descending bool, key func(Row) K) keyset[Row, K] {
	order, comparison := column, column+" > ?"
	if descending {
		order, comparison = column+" DESC", column+" < ?"
	}
	after := func(query *gorm.DB, last K) *gorm.DB { return query.Where(comparison, last) }
	return keyset[Row, K]{order: order, after: after, key: key}
}

// list returns one page of the query's rows, with the token of the next if there is one.
func (k keyset[Row, K]) list(query *gorm.DB, page admin.Page) (admin.List[Row], error) {
	var result admin.List[Row]
	if page.Token != "" {
		last, err := paging.ParseToken[K](page.Token)
		if err != nil {
			return result, err
		}
		query = k.after(query, last)
	}
	bytes := 0
	err := rowsOf(query.Order(k.order).Limit(page.Size + 1).Rows()).each(func(row *sql.Rows) error {
		if len(result.Items) == page.Size || bytes > maxPageBytes {
			result.NextPageToken = paging.Token(k.key(result.Items[len(result.Items)-1]))
			return errStop
		}
		var item Row
		if err := query.Session(&gorm.Session{NewDB: true}).ScanRows(row, &item); err != nil {
			return err
		}
		result.Items = append(result.Items, item)
		if k.size != nil {
			bytes += k.size(item)
		}
		return nil
	})
	return result, err
}

// matching adds a condition unless its value is empty.
func matching(query *gorm.DB, column, value string) *gorm.DB {
	if value == "" {
		return query
	}
	return query.Where(column+" = ?", safetext.Clip(value, MaxNameBytes))
}
