package platform_test

import (
	"crypto/rand"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

// fuzzed is one platform for all of a target's inputs, on the database that is
// stricter about text. Each input reports to its own test.
func fuzzed(f *testing.F) func(*testing.T) *operator {
	p := start(f, onPostgres(f))
	o, _ := p.connected("prod")
	transport := p.http.Transport.(validator).next
	return func(t *testing.T) *operator {
		view := &replica{site: &site{t: t, ctx: t.Context()}, url: p.url, http: &http.Client{Transport: validator{t: t, next: transport}}}
		current := o.via(view)
		current.t = t
		current.bearer = current.mint(time.Now(), 5*time.Minute)
		return current
	}
}

// requireAnswered accepts a success or a refusal that blames the request.
func requireAnswered(t *testing.T, err error) {
	t.Helper()
	if problem, ok := errors.AsType[*protocol.Problem](err); ok {
		require.Less(t, problem.Status, http.StatusInternalServerError, problem)
		require.NotEmpty(t, problem.Code)
	} else {
		require.NoError(t, err)
	}
}

func FuzzBodies(f *testing.F) {
	for _, seed := range []any{
		registration("edge", 0), applyRequest(secretManifest), `{"type":"ping","all":true,"ttlSeconds":5}`,
		`{"response":{"status":"Ok","payload":null}}`, `{"acks":[{"correlationId":"\u0000","response":{"status":"Ok"}}]}`,
		`{"set":{"a":"b"},"remove":["\u0000"],"labels":{"a":"b"},"name":"ci","role":"viewer","fingerprint":"\u0000"}`,
		`{"environments":[{"namespace":"shop","limits":{"replicas":1}}]}`,
	} {
		f.Add(string(encode(seed)))
	}
	operatorFor := fuzzed(f)
	f.Fuzz(func(t *testing.T, body string) {
		o := operatorFor(t)
		for _, reply := range append(callsWithBodies(o, body, offSpec), o.platform.register(body, offSpec)) {
			requireAnswered(t, reply.err)
		}
	})
}

func FuzzEvents(f *testing.F) {
	for _, seed := range []any{
		synced(awkwardObject(), secretManifest), deleted(configMapRef(awkward)), chunk("sync", 0, true, "a"), warning("a", awkward, time.Unix(1, 0)),
		synced(app("v1", `"name":"web","generation":1`, `,"spec":{"replicas":2,"cpu":"1e30"},"status":{"conditions":[{"type":"Ready"}]}`)),
		synced(`{"apiVersion":"apps/v1","kind":"Deployment","metadata":{"name":"a"},"spec":7,"status":{"replicas":"x"}}`),
		synced(`{"apiVersion":"v1","kind":"Pod","metadata":{"name":"a"},"status":{"phase":"Running","containerStatuses":[7,{"name":7}]}}`),
	} {
		f.Add(string(encode(seed)))
	}
	operatorFor := fuzzed(f)
	f.Fuzz(func(t *testing.T, event string) {
		o := operatorFor(t)
		o.platform.callAdmin(http.MethodPut, "/clusters/prod/quota-rbac", `{"environments":[{"namespace":"shop"}]}`).is(http.StatusOK)
		requireAnswered(t, o.post(protocol.PathEvents, `{"clusterName":"prod","events":[`+event+`]}`, offSpec).err)
		// What was stored must also be readable.
		for _, view := range []string{"resources", "events", "admissions", "usage"} {
			o.platform.callAdmin(http.MethodGet, "/clusters/prod/"+view, nil).is(http.StatusOK)
		}
		o.postEvents(0, chunk(rand.Text(), 0, true)).is(http.StatusOK)
	})
}

func FuzzQueries(f *testing.F) {
	for _, seed := range []string{
		"selector=a+in+(b),c>1&search=%25&status=APPROVED&pageSize=2&pageToken=ImEi", "kind=%00&name=%FF&state=Queued&order=desc&actor=%27",
		"clusterName=prod&protocolVersion=4294967296&after=-1&lastAdminConfigRevision=-1&clusterUid=%00&features=%FF&sessionId=%00",
	} {
		f.Add(seed)
	}
	operatorFor := fuzzed(f)
	f.Fuzz(func(t *testing.T, text string) {
		o := operatorFor(t)
		values, _ := url.ParseQuery(text) // What does parse is enough.
		query := "?" + values.Encode()
		requireAnswered(t, errorOf(o.openStream(protocol.PathCommands+query, offSpec)))
		for _, call := range slices.DeleteFunc(operationsBelow(admin.BasePath, "prod"), func(o operation) bool { return o.method != http.MethodGet }) {
			requireAnswered(t, o.platform.callAdmin(call.method, strings.TrimPrefix(call.path, admin.BasePath)+query, nil, offSpec).err)
		}
	})
}
