package cli_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/protocol"
)

const shopPolicy = "environments:\n- namespace: shop\n  allowedOidcGroups: ['no']\n  limits: {resources: 5, cpuMillicores: 500m, memoryMb: 2Gi}\n"

func TestWhatGetPrintsSetAccepts(t *testing.T) {
	s := newSite(t)
	s.offline("source")
	s.offline("copy")
	for noun, content := range map[string]string{"config": "baseDomain: apps.example", "policy": shopPolicy} {
		empty := s.run(noun + " get -c source").ok()
		s.start(content, noun+" set -f - -c source").ok("keeps its present " + noun)
		want := s.run(noun + " get -c source -o json").ok()
		for _, format := range []string{"table", "json", "yaml"} {
			s.start(empty, noun+" set -f - -c copy").ok()
			require.NotEqual(t, want, s.run(noun+" get -c copy -o json").ok())
			s.start(s.run(noun+" get -c source -o", format).ok(), noun+" set -f - -c copy").ok()
			require.Equal(t, want, s.run(noun+" get -c copy -o json").ok())
		}
	}
}

func TestAMisspeltFieldChangesNothing(t *testing.T) {
	s := newSite(t)
	s.online("edge").mirror(app(1, "True", ""))
	s.start(shopPolicy, "policy set -f - --all-clusters").ok()
	s.start("environments:\n- namespace: shop\n  limts: {}", "policy set -f -").exits(2, `stdin:3: unknown field "limts"`)
	s.start("basedomain: a.example", "config set -f -").exits(2, `stdin:1: unknown field "basedomain"`)
	require.Regexp(t, `shop +1/5 +2 +\d+m/500m +\d+Mi/2048Mi`, s.run("policy usage").ok())
}

func TestSetCanWaitUntilTheClusterObeys(t *testing.T) {
	s := newSite(t)
	edge := s.online("edge")
	run := s.start("baseDomain: apps.example", "config set -f - --wait")
	run.says("stored as revision")
	require.Contains(t, s.run("config get").ok(), "not yet in force\nbaseDomain: apps.example\n")

	edge.report(protocol.SnapshotsInForce{Type: protocol.EventSnapshotsInForce, AdminConfigRevision: s.cluster("edge").AdminConfig.Stored})
	require.Contains(t, run.ok(), "config of cluster edge in force")
	require.Regexp(t, `Config: +revision \d+, in force`, s.run("clusters get edge").ok())
}

func TestASnapshotThatOnlyTheClusterHasIsPointedOut(t *testing.T) {
	s := newSite(t)
	s.online("edge").report(protocol.SnapshotsInForce{Type: protocol.EventSnapshotsInForce, AdminConfigRevision: 7, QuotaRBACRevision: 8})
	s.run("config get").ok("has a config in force that the platform does not know (revision 7)")
	s.run("policy get -o json").ok("has a policy in force that the platform does not know (revision 8)")
	s.run("policy usage").ok("has a policy in force that the platform does not know")

	s.start("{}", "config set -f -").ok()
	known := s.run("config get")
	known.ok()
	require.Empty(t, known.stderr.String())
}
