package harness

import (
	"cmp"
	"context"
	"encoding/json"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

// Connect starts the cluster's operator, approves it and waits until it is
// online. To put a proxy between, override OPERATOR_TUNNEL_PLATFORMBASEURL.
func (p *Platform) Connect(cluster *Cluster, overrides ...Env) *Program {
	p.t.Helper()
	operator := cluster.StartOperator(p.URL, overrides...)
	p.Approve(cluster)
	p.WaitOnline(cluster.Name)
	return operator
}

// Approve waits until the cluster's operator has offered its key, and approves that.
func (p *Platform) Approve(cluster *Cluster) {
	p.t.Helper()
	fingerprint := cluster.Fingerprint()
	Eventually(p.t, func(c *assert.CollectT) {
		_, err := p.Admin.ApproveCluster(p.t.Context(), cluster.Name, fingerprint)
		assert.NoError(c, err)
	}, "approve %s", cluster.Name)
}

// WaitCluster returns the cluster once the assertions of check hold for it.
func (p *Platform) WaitCluster(name string, check func(*assert.CollectT, *admin.Cluster)) (cluster *admin.Cluster) {
	p.t.Helper()
	Eventually(p.t, func(c *assert.CollectT) {
		var err error
		cluster, err = p.Admin.GetCluster(p.t.Context(), name)
		require.NoError(c, err)
		check(c, cluster)
	}, "the cluster %s", name)
	return cluster
}

// WaitOnline returns the cluster once it has a live session.
func (p *Platform) WaitOnline(name string) *admin.Cluster {
	p.t.Helper()
	return p.WaitCluster(name, func(c *assert.CollectT, cluster *admin.Cluster) { assert.True(c, cluster.Online, "online") })
}

// WaitOffline returns the cluster once it has no live session.
func (p *Platform) WaitOffline(name string) *admin.Cluster {
	p.t.Helper()
	return p.WaitCluster(name, func(c *assert.CollectT, cluster *admin.Cluster) { assert.False(c, cluster.Online, "online") })
}

// Enqueue stores a command and does not wait for it.
func (p *Platform) Enqueue(cluster string, request admin.CommandRequest) *admin.Command {
	p.t.Helper()
	command, err := p.Admin.Enqueue(p.t.Context(), cluster, request, admin.EnqueueOptions{})
	require.NoError(p.t, err)
	return command
}

// WaitFinal returns the command once it is final, in whichever state.
func (p *Platform) WaitFinal(command *admin.Command) *admin.Command {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.t.Context(), Timeout)
	defer cancel()
	final, err := p.Admin.WaitCommand(ctx, command.CorrelationID)
	last := cmp.Or(final, command)
	require.NoError(p.t, err, "%s %s is still %s", last.Type, last.Summary, last.State)
	return final
}

// WaitSucceeded returns the command once it is final, and requires success.
func (p *Platform) WaitSucceeded(command *admin.Command) *admin.Command {
	p.t.Helper()
	final := p.WaitFinal(command)
	response, _ := json.Marshal(final.Response)
	require.Equal(p.t, admin.StateSucceeded, final.State, "%s %s: %s", final.Type, final.Summary, response)
	return final
}

// Ping requires a command to make the round trip.
func (p *Platform) Ping(cluster string) {
	p.t.Helper()
	p.WaitSucceeded(p.Enqueue(cluster, admin.CommandRequest{Type: protocol.CommandPing}))
}

// Apply sends the manifests as one command, and requires it to succeed.
func (p *Platform) Apply(cluster string, manifests ...json.RawMessage) []protocol.ObjectResult {
	p.t.Helper()
	return p.Results(p.WaitSucceeded(p.Enqueue(cluster, ApplyCommand(manifests...))))
}

// Delete sends the manifests' deletion as one command, and requires it to succeed.
func (p *Platform) Delete(cluster string, manifests ...json.RawMessage) []protocol.ObjectResult {
	p.t.Helper()
	return p.Results(p.WaitSucceeded(p.Enqueue(cluster, DeleteCommand(manifests...))))
}

// Results decodes the ack of an apply, a diff or a delete.
func (p *Platform) Results(command *admin.Command) []protocol.ObjectResult {
	p.t.Helper()
	require.NotNil(p.t, command.Response, "the command has no ack")
	var results protocol.ObjectResults
	require.NoError(p.t, json.Unmarshal(command.Response.Payload, &results))
	return results.Objects
}

// WaitMirror returns the matching objects of the mirror once the assertions of
// check hold for them.
func (p *Platform) WaitMirror(cluster string, filter admin.ObjectFilter, check func(*assert.CollectT, []admin.Resource)) (mirror []admin.Resource) {
	p.t.Helper()
	Eventually(p.t, func(c *assert.CollectT) {
		var err error
		mirror, err = admin.All(func(page admin.Page) (*admin.List[admin.Resource], error) {
			return p.Admin.ListResources(p.t.Context(), cluster, filter, page)
		})
		require.NoError(c, err)
		check(c, mirror)
	}, "the mirror of %s", cluster)
	return mirror
}

// WaitMirrored waits until the mirror's objects of that kind have exactly these names.
func (p *Platform) WaitMirrored(cluster, kind string, names ...string) []admin.Resource {
	p.t.Helper()
	return p.WaitMirror(cluster, admin.ObjectFilter{Kind: kind}, func(c *assert.CollectT, mirror []admin.Resource) {
		var mirrored []string
		for _, resource := range mirror {
			mirrored = append(mirrored, resource.Name)
		}
		assert.ElementsMatch(c, names, mirrored)
	})
}

// RequirePingWithin requires that most of five pings take less than limit. A
// path that delays commands delays them all, and a busy machine only some.
func (p *Platform) RequirePingWithin(cluster string, limit time.Duration) {
	p.t.Helper()
	var took []time.Duration
	quick := 0
	for quick < 3 && len(took) < 5 {
		began := time.Now()
		p.Ping(cluster)
		if took = append(took, time.Since(began)); took[len(took)-1] < limit {
			quick++
		}
	}
	require.Equal(p.t, 3, quick, "pings took %v, against a limit of %s", took, limit)
}
