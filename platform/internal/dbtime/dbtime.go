// Package dbtime gives times as both databases keep and compare them: in UTC,
// to the microsecond. A time then reads back equal to what was written.
package dbtime

import "time"

// Now returns the present time.
func Now() time.Time { return Of(time.Now()) }

// Of returns t as it would be stored.
func Of(t time.Time) time.Time { return t.UTC().Truncate(time.Microsecond) }

// OrZero returns a nullable column's time, which is zero for null.
func OrZero(column *time.Time) time.Time {
	if column == nil {
		return time.Time{}
	}
	return column.UTC()
}
