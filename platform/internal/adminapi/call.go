package adminapi

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/labstack/echo/v4"

	"github.com/appbahn/tunnel/platform/internal/refusal"
	"github.com/appbahn/tunnel/platform/internal/web"
	"github.com/appbahn/tunnel/protocol/admin"
)

// call is a request that its principal may make.
type call struct {
	echo.Context
	principal admin.Principal
	actor     string
	// cluster is a valid name on the routes that have one.
	cluster string
}

func (c call) id() string {
	// echo leaves a parameter escaped when the path has escapes that Go would not have made.
	if id, err := url.PathUnescape(c.Param("id")); err == nil && c.Request().URL.RawPath != "" {
		return id
	}
	return c.Param("id")
}

func (c call) wait() (time.Duration, error) {
	wait, err := time.ParseDuration(cmp.Or(c.QueryParam("wait"), "0"))
	if err != nil || wait < 0 {
		return 0, refusal.Invalid("wait must be a duration such as 10s, not %.40q", c.QueryParam("wait"))
	}
	return min(wait, admin.MaxWait), nil
}

func (c call) flag(name string) (bool, error) {
	set, err := strconv.ParseBool(cmp.Or(c.QueryParam(name), "false"))
	if err != nil {
		return false, refusal.Invalid("%s must be true or false, not %.40q", name, c.QueryParam(name))
	}
	return set, nil
}

// page cuts a size over the limit to it.
func (c call) page() (admin.Page, error) {
	size, err := strconv.Atoi(cmp.Or(c.QueryParam("pageSize"), "0"))
	if err != nil || size < 0 {
		return admin.Page{}, refusal.Invalid("pageSize must be a number from 1 to %d, not %.40q", admin.MaxPageSize, c.QueryParam("pageSize"))
	}
	return admin.Page{Size: min(cmp.Or(size, admin.DefaultPageSize), admin.MaxPageSize), Token: c.QueryParam("pageToken")}, nil
}

// list answers with one page.
func list[Page any](c call, read func(context.Context, admin.Page) (*Page, error)) error {
	page, err := c.page()
	if err != nil {
		return err
	}
	return web.Reply(c, func(ctx context.Context) (*Page, error) { return read(ctx, page) })
}

func paged[T any](read func(context.Context, admin.Page) (*admin.List[T], error)) func(call) error {
	return func(c call) error { return list(c, read) }
}

func byID[T any](act func(ctx context.Context, actor, id string) (T, error)) func(call) error {
	return func(c call) error {
		return web.Reply(c, func(ctx context.Context) (T, error) { return act(ctx, c.actor, c.id()) })
	}
}

func create[Request, T any](body web.Body, act func(ctx context.Context, actor string, request Request) (T, error)) func(call) error {
	return func(c call) error {
		request, err := web.Decode[Request](c, body)
		if err != nil {
			return err
		}
		return web.ReplyAs(c, 0, func(ctx context.Context) (T, error) { return act(ctx, c.actor, request) },
			func(T) int { return http.StatusCreated })
	}
}
