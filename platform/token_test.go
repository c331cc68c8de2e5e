package platform_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/token"
)

// guardedCalls makes every tunnel call that needs a token, and returns their errors.
func guardedCalls(o *operator, authorization string) map[string]error {
	failures := map[string]error{}
	for _, call := range operationsBelow(protocol.BasePath, o.name) {
		if call.path != protocol.BasePath+protocol.PathRegister {
			target, body := call.path+"?clusterName="+o.name, `{"clusterName":"`+o.name+`"}`
			failures[call.String()] = o.platform.call(call.method, target, body, withHeader("Authorization", authorization)).err
		}
	}
	return failures
}

func TestEveryTunnelCallNeedsAGoodToken(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		o := p.approved("prod")
		for name, authorization := range map[string]string{
			"none":               "",
			"another scheme":     "Basic " + o.bearer,
			"no JWT":             "Bearer a.b.c",
			"the admin's":        "Bearer " + adminToken,
			"another key's":      "Bearer " + p.operator("prod").bearer,
			"an unknown cluster": "Bearer " + o.named("unknown").bearer,
			"an impossible name": "Bearer " + o.named("a\x00'b").bearer,
			"expired":            "Bearer " + o.mint(time.Now().Add(-10*time.Minute), time.Minute),
			"from the future":    "Bearer " + o.mint(time.Now().Add(10*time.Minute), time.Minute),
			"too long a life":    "Bearer " + o.mint(time.Now(), token.MaxLifetime+time.Second),
		} {
			for call, err := range guardedCalls(o, authorization) {
				require.Error(t, err, "%s with %s", call, name)
				problem := requireProblem(t, err, http.StatusUnauthorized, protocol.CodeUnauthenticated)
				require.WithinDuration(t, time.Now(), problem.ServerTime, waitTimeout)
			}
		}
		o.post(protocol.PathCheck, "{}", withHeader("Authorization", "bearer "+o.bearer)).is(http.StatusOK)
	})
}

func TestAGoodSignatureWithNoApprovalIsForbidden(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		p.approved("prod")
		pending, second, revoked := p.operator("new"), p.operator("prod"), p.approved("old")
		pending.register()
		second.register()
		must(p.admin.RevokeCluster(p.ctx, "old"))(t)
		for o, code := range map[*operator]protocol.Code{pending: protocol.CodePending, second: protocol.CodePending, revoked: protocol.CodeRevoked} {
			for _, err := range guardedCalls(o, "Bearer "+o.bearer) {
				requireProblem(t, err, http.StatusForbidden, code)
			}
		}
		for _, name := range []string{"new", "old"} {
			p.operator(name).check().refused(http.StatusUnauthorized, protocol.CodeUnauthenticated)
		}
	})
}

func TestATokenSpeaksOnlyForItsIssuer(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		o, _ := p.connected("prod")
		_, s := p.connected("staging")
		for _, err := range []error{
			o.tryConnect(protocol.StreamQuery{ClusterName: "staging"}),
			o.post(protocol.PathEvents, `{"clusterName":"staging","events":[]}`).err,
			o.post(protocol.PathGoodbye, `{"clusterName":"staging"}`).err,
		} {
			requireProblem(t, err, http.StatusForbidden, protocol.CodeClusterMismatch)
		}
		s.expectPings(p.ping("staging"))
	})
}

func TestATokenThatWasAcceptedStillExpires(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		o := p.approved("prod")
		eventually(t, "a token is used in its last seconds", func() bool {
			o.bearer = o.mint(time.Now().Add(-token.MaxSkew), 2*time.Second)
			return o.check().err == nil
		})
		eventually(t, "it is refused", func() bool { return o.check().err != nil })
		o.check().refused(http.StatusUnauthorized, protocol.CodeUnauthenticated, "expired")
	})
}
