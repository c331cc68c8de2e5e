package admin

import (
	"net/url"
	"strconv"
)

// The sizes of a list's pages.
const (
	DefaultPageSize = 100
	MaxPageSize     = 1000
)

// List is one page of a list. It may be short and still have a next page.
type List[T any] struct {
	Items []T `json:"items"`
	// NextPageToken is absent on the last page.
	NextPageToken string `json:"nextPageToken,omitempty"`
}

// Page selects a page of a list. The zero value is the first, of the default size.
type Page struct {
	Size  int
	Token string
}

// All gathers every page that list returns.
func All[T any](list func(Page) (*List[T], error)) ([]T, error) {
	items := []T{}
	page := Page{Size: MaxPageSize}
	for {
		result, err := list(page)
		if err != nil {
			return nil, err
		}
		items = append(items, result.Items...)
		if result.NextPageToken == "" {
			return items, nil
		}
		page.Token = result.NextPageToken
	}
}

// query encodes the page together with the filters that are set.
func (p Page) query(filters map[string]string) url.Values {
	values := url.Values{}
	if p.Size != 0 {
		values.Set("pageSize", strconv.Itoa(p.Size))
	}
	if p.Token != "" {
		values.Set("pageToken", p.Token)
	}
	for name, value := range filters {
		if value != "" {
			values.Set(name, value)
		}
	}
	return values
}
