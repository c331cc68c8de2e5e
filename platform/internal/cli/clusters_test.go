package cli_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
	"github.com/appbahn/tunnel/protocol/token"
)

func (s *site) cluster(name string) admin.Cluster {
	return decode[admin.Cluster](s.t, s.run("clusters get -o json", name).ok())
}

func TestAClusterGoesFromPendingToDeleted(t *testing.T) {
	s := newSite(t)
	require.Empty(t, s.run("clusters list").ok("No clusters found."))
	edge := s.register("edge", "")
	require.Regexp(t, `edge +PENDING +offline`, s.run("clusters list").ok("appbahnctl clusters get edge"))
	require.Contains(t, s.run("clusters get edge").ok("clusters approve edge --fingerprint"), edge.fingerprint())

	s.run("clusters approve edge").exits(2, "--fingerprint")
	s.run("clusters approve edge --fingerprint", strings.Repeat("0", 64)).exits(1, "The operator logs its fingerprint")
	s.run("clusters approve edge --fingerprint", "SHA256:"+strings.ToUpper(edge.fingerprint())).ok()
	edge.connect()
	require.Regexp(t, `edge +APPROVED +streaming +\d+s +9.9.9 +0`, s.run("clusters list --connection streaming").ok())
	require.Empty(t, s.run("clusters list --status pending").ok())

	s.queue("edge", "a")
	s.run("clusters revoke edge").ok("queue of 1 command is kept")
	require.Equal(t, protocol.StatusRevoked, s.cluster("edge").Status)
	require.Equal(t, "cluster edge deleted\n", s.run("clusters delete edge").ok())
	s.run("clusters get edge").exits(6)

	trail := s.run("audit --cluster edge").ok()
	require.Regexp(t, `(?s)cluster.delete.*cluster.revoke.*cluster.approve`, trail)
	require.Len(t, decode[admin.List[admin.AuditEntry]](t, s.run("audit --action cluster.approve -o json").ok()).Items, 1)
	require.Empty(t, s.run("audit --actor nobody").ok())
}

func TestARejectedKeyLeavesTheList(t *testing.T) {
	s := newSite(t)
	edge := s.register("edge", "")
	require.Contains(t, s.run("clusters list --pending-keys").ok(), "edge")
	s.run("clusters reject edge --fingerprint", edge.fingerprint()).ok()
	require.Empty(t, s.run("clusters list --pending-keys").ok())
}

func TestLabelsChangeOnlyOnPurpose(t *testing.T) {
	s := newSite(t)
	s.offline("edge")
	require.Equal(t, "cluster edge labelled: canary=,env=test\n", s.run("clusters label edge env=test canary=").ok())
	s.run("clusters label edge env=prod").exits(2, "--overwrite")
	s.run("clusters label edge env").exits(2, "key=value")
	s.run("clusters label edge", "a b=c").exits(2, "invalid")
	s.run("clusters label edge a=b a-").exits(2, "both set and removed")
	s.run("clusters label edge env=prod canary- --overwrite").ok()
	require.Equal(t, map[string]string{"env": "prod"}, s.cluster("edge").Labels)
	require.Contains(t, s.run("clusters list -l env=prod").ok(), "edge")
	require.Empty(t, s.run("clusters list -l env!=prod").ok())
}

func TestRotateKeyWaitsUntilTheNewKeyIsUsed(t *testing.T) {
	s := newSite(t)
	edge := s.online("edge")
	next, err := secondKey()
	require.NoError(t, err)

	run := s.run("clusters rotate-key edge")
	edge.ack(edge.next(protocol.CommandRotateKey), protocol.Response{
		Status: protocol.AckOk, Payload: edge.encode(protocol.NextKey{PublicKey: string(token.EncodePublicKey(&next.PublicKey))}),
	})
	run.says("rotate-key succeeded")
	edge.key = next
	edge.connect()
	require.Contains(t, run.ok(), "cluster edge now uses key "+edge.fingerprint())
}

func TestAJoinTokenIsShownOnceAndLabelsItsClusters(t *testing.T) {
	s := newSite(t)
	secret := strings.TrimSpace(s.run("tokens create --ttl 7d --uses 2 --label env=prod,region=eu").ok("admits 2 clusters"))
	s.register("edge", secret)
	require.Equal(t, map[string]string{"env": "prod", "region": "eu"}, s.cluster("edge").Labels)
	list := s.run("tokens list").ok()
	require.Regexp(t, `active +1/2`, list)
	require.NotContains(t, list+s.run("tokens list -o json").ok(), secret)

	other := decode[admin.JoinToken](t, s.run("tokens create -o json").ok())
	s.run("tokens revoke", other.ID).ok()
	s.register("late", other.Token)
	require.Equal(t, protocol.StatusPending, s.cluster("late").Status)
	s.run("tokens create --uses 0").exits(2)
	s.run("tokens create --ttl 0").exits(2)
}

func TestAnAdminTokenHasItsRoleUntilRevoked(t *testing.T) {
	s := newSite(t)
	s.offline("edge")
	viewer := s.run("admin-tokens create dashboard").ok("role viewer")
	pipeline := decode[admin.Token](t, s.run("admin-tokens create pipeline --role admin --ttl 90d -o json").ok()).Token

	s.start(viewer, "clusters list --token-file -").ok()
	s.run("clusters revoke edge --token", viewer).exits(5)
	s.run("clusters revoke edge --token", pipeline).ok()
	require.Regexp(t, `pipeline +cluster.revoke`, s.run("audit").ok())

	s.run("admin-tokens revoke pipeline").ok()
	s.run("clusters list --token", pipeline).exits(5, "The token came from --token.")
	require.Regexp(t, `dashboard +viewer +active +never.*\npipeline +admin +revoked +20`, s.run("admin-tokens list").ok())
}
