package platform_test

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

type anyList = admin.List[json.RawMessage]

// fillEveryList gives each list at least five items, and returns their paths.
func fillEveryList(p *replica) []string {
	o, _ := p.connected("prod")
	for i := range 4 {
		p.approved(fmt.Sprint("edge-", i))
	}
	var rolloutID string
	sameTime := time.Now()
	for i, name := range []string{"a-b", "ab", "B", "é", "a"} {
		o.report(synced(configMap(name)), warning(name, "crashed", sameTime),
			protocol.AdmissionDenied{Type: protocol.EventAdmissionDenied, Object: configMapRef(name)})
		rolloutID = p.rollOut(admin.RolloutRequest{All: true}).ID
		must(p.admin.CreateJoinToken(p.ctx, admin.JoinTokenRequest{}))(p.t)
		must(p.admin.CreateAdminToken(p.ctx, admin.TokenRequest{Name: fmt.Sprint("ci-", i), Role: admin.RoleViewer}))(p.t)
	}
	o.goodbye("")
	return []string{
		"/clusters", "/clusters/edge-0/commands", "/clusters/prod/resources", "/clusters/prod/events", "/clusters/prod/admissions",
		"/rollouts", "/rollouts/" + rolloutID + "/commands", "/join-tokens", "/admin-tokens", "/audit",
	}
}

func TestEveryListGivesTheSameItemsInPages(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		for _, path := range fillEveryList(p) {
			eventually(t, path+" is the same in pages", func() bool {
				whole := okAs[anyList](p.callAdmin(http.MethodGet, path, nil))
				require.GreaterOrEqual(t, len(whole.Items), 5, path)
				require.Empty(t, whole.NextPageToken)

				page := okAs[anyList](p.callAdmin(http.MethodGet, path+"?pageSize=2", nil))
				require.Len(t, page.Items, 2, path)
				paged := page.Items
				for page.NextPageToken != "" && len(paged) <= len(whole.Items) {
					page = okAs[anyList](p.callAdmin(http.MethodGet, path+"?pageSize=2&pageToken="+url.QueryEscape(page.NextPageToken), nil))
					paged = append(paged, page.Items...)
				}
				return string(encode(whole.Items)) == string(encode(paged))
			})
			requireBadPagesAreNamed(p, path)
		}
	})
}

func requireBadPagesAreNamed(p *replica, path string) {
	p.callAdmin(http.MethodGet, path+"?pageSize=-1", nil).invalid("pageSize")
	p.callAdmin(http.MethodGet, path+"?pageSize=many", nil).invalid("pageSize")
	p.callAdmin(http.MethodGet, path+"?pageToken=%00", nil).invalid("pageToken")
	// One list's token may fit another, so these only must not fail inside.
	for _, key := range []string{`"prod"`, `"\u0000"`, "\"\xff\"", `7`, `null`, `{"At":"0000-01-01T00:00:00+23:00"}`} {
		if reply := p.callAdmin(http.MethodGet, path+"?pageToken="+base64.RawURLEncoding.EncodeToString([]byte(key)), nil); reply.err != nil {
			reply.invalid("pageToken")
		}
	}
}

func TestAPageHoldsAHundredByDefaultAndAThousandAtMost(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		o, _ := p.connected("prod")
		var manifests []string
		for i := range admin.MaxPageSize + 1 {
			manifests = append(manifests, configMap(fmt.Sprint("object-", i)))
		}
		o.report(synced(manifests...))
		for size, want := range map[int]int{0: 100, 5000: 1000} {
			page := must(p.admin.ListResources(p.ctx, "prod", admin.ObjectFilter{}, admin.Page{Size: size}))(t)
			require.Len(t, page.Items, want)
			require.NotEmpty(t, page.NextPageToken)
		}
	})
}

func TestPagingSurvivesChangesBetweenPages(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		o, _ := p.connected("prod")
		o.report(synced(each([]string{"a", "b", "c", "d"}, configMap)...))
		first := must(p.admin.ListResources(p.ctx, "prod", admin.ObjectFilter{}, admin.Page{Size: 2}))(t)
		o.report(deleted(configMapRef("a"), configMapRef("b")))
		second := must(p.admin.ListResources(p.ctx, "prod", admin.ObjectFilter{}, admin.Page{Size: 2, Token: first.NextPageToken}))(t)
		require.Equal(t, o.resources(), second.Items)
		require.Empty(t, second.NextPageToken)
	})
}
