//go:build browser

package browser

import (
	"encoding/json"
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/e2e/harness"
	"github.com/appbahn/tunnel/operator/tunnel"
	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

const markup = `'><img src=x onerror=alert(1)>&amp;#?/%`

func TestTextFromAClusterStaysText(t *testing.T) {
	t.Parallel()
	platform := harness.StartPlatform(t)
	long := markup + "\u202e" + strings.Repeat("W", 600)
	ref := protocol.ObjectRef{APIVersion: "v1", Kind: markup, Namespace: markup, Name: markup}
	object := json.RawMessage(fmt.Sprintf(`{"apiVersion":"v1","kind":%[1]q,"metadata":{"namespace":%[1]q,"name":%[1]q},"note":%[2]q}`, markup, long))
	edge := startCluster(t, tunnel.Config{
		PlatformURL: platform.URL, ClusterName: "edge", Keys: tunnel.StaticKey(nil), JoinToken: joinToken(t, platform, 1, nil),
		OperatorVersion: markup, ClusterUID: markup,
	}, long, object)
	edge.ReportStatus(protocol.StatusEvent{Object: ref, Severity: "<b>", Reason: markup, Message: long})
	edge.ReportDenial(protocol.AdmissionDenied{Object: ref, User: markup, Operation: "<b>", Reason: long})
	platform.WaitOnline("edge")
	_, err := platform.Admin.PutQuotaRBAC(t.Context(), "edge", protocol.QuotaRBAC{PlatformAdminGroups: []string{markup}})
	require.NoError(t, err)
	rollout := startRollout(t, platform, "", harness.ApplyCommand(object))
	apply := platform.Enqueue("edge", harness.ApplyCommand(object))
	diff := platform.Enqueue("edge", admin.CommandRequest{Type: protocol.CommandDiff, Payload: harness.ApplyCommand(object).Payload})

	// The character that would reverse the text after it is spelt out.
	shown := markup + `\u202eWWW`
	p := signedIn(t, platform.URL)
	for i, view := range []struct{ route, text string }{
		{"/", markup},
		{"/clusters/edge", markup},
		{"/clusters/edge/commands", shown},
		{"/clusters/edge/events", shown},
		{"/clusters/edge/admissions", shown},
		{"/clusters/edge/policy", markup},
		{"/commands/" + apply.CorrelationID, shown},
		{"/commands/" + diff.CorrelationID, shown},
		{"/rollouts", markup},
		{"/rollouts/" + rollout.ID, shown},
		{"/clusters/edge/object?name=" + url.QueryEscape(markup), markup},
		{"/clusters/edge/objects", markup},
	} {
		p.visit(view.route)
		p.see("main", view.text)
		require.Zero(t, p.count("main img, main b"), view.route)
		p.picture(fmt.Sprintf("hostile-%02d", i))
	}
	p.activate("tr a", markup)
	p.see("pre", shown)
	p.see("tr", shown)
}

func TestBrowserRefusesToParseTextAsHTML(t *testing.T) {
	t.Parallel()
	p := open(t, harness.StartPlatform(t).URL, "TrustedHTML")
	require.Contains(t, eval[string](p, `try { document.body.innerHTML = "<b>"; "" } catch (e) { e.message }`), "TrustedHTML")
}
