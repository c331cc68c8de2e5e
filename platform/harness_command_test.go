package platform_test

import (
	"net/http"
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

func pingRequest() admin.CommandRequest { return admin.CommandRequest{Type: protocol.CommandPing} }

func applyRequest(manifests ...string) admin.CommandRequest {
	return admin.CommandRequest{Type: protocol.CommandApply, Payload: []byte(`{"objects":[` + strings.Join(manifests, ",") + `]}`)}
}

func (p *replica) tryEnqueue(cluster string, command any, options ...requestOption) reply {
	return p.callAdmin(http.MethodPost, "/clusters/"+cluster+"/commands", command, options...)
}

func (p *replica) enqueue(cluster string, command admin.CommandRequest) string {
	p.t.Helper()
	return must(p.admin.Enqueue(p.ctx, cluster, command, admin.EnqueueOptions{}))(p.t).CorrelationID
}

func (p *replica) ping(cluster string) string {
	p.t.Helper()
	return p.enqueue(cluster, pingRequest())
}

func (p *replica) pings(cluster string, count int) []string {
	p.t.Helper()
	return each(make([]struct{}, count), func(struct{}) string { return p.ping(cluster) })
}

func (p *replica) command(id string) *admin.Command {
	p.t.Helper()
	return must(p.admin.GetCommand(p.ctx, id, 0))(p.t)
}

func (p *replica) requireState(id string, want admin.CommandState) {
	p.t.Helper()
	require.Equal(p.t, want, p.command(id).State)
}

func (p *replica) awaitState(id string, want admin.CommandState) {
	p.t.Helper()
	eventually(p.t, "the command is "+string(want), func() bool { return p.command(id).State == want })
}

func (p *replica) commands(cluster string, filter admin.CommandFilter) []admin.Command {
	p.t.Helper()
	return must(admin.All(func(page admin.Page) (*admin.List[admin.Command], error) {
		return p.admin.ListCommands(p.ctx, cluster, filter, page)
	}))(p.t)
}

func (p *replica) commandIDs(cluster string, filter admin.CommandFilter) []string {
	p.t.Helper()
	return each(p.commands(cluster, filter), func(c admin.Command) string { return c.CorrelationID })
}

// accepted returns the command of a 202.
func (r reply) accepted() admin.Command {
	r.t.Helper()
	return decode[admin.Command](r.t, r.is(http.StatusAccepted).body)
}
