package cli_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

func TestGetTakesKindsAsKubectlDoes(t *testing.T) {
	s := newSite(t)
	edge := s.online("edge")
	edge.mirror(app(1, "True", ""))
	edge.mirror([]byte(`{"apiVersion":"v1","kind":"ConfigMap","metadata":{"namespace":"other","name":"web"}}`))
	edge.mirror([]byte(`{"apiVersion":"networking.k8s.io/v1","kind":"Ingress","metadata":{"namespace":"other","name":"web"}}`))

	for args, want := range map[string]string{
		"": "App ConfigMap Ingress", "all -A": "App ConfigMap Ingress", "-n shop": "App", "apps": "App", "App": "App",
		"apps.tunnel.appbahn.eu": "App", "apps.other.example": "", "cm": "ConfigMap", "ingress": "Ingress", "ingresses": "Ingress",
	} {
		var kinds []string
		for _, resource := range decode[admin.List[admin.Resource]](t, s.run("get -o json "+args).ok()).Items {
			kinds = append(kinds, resource.Kind)
		}
		require.Equal(t, want, strings.Join(kinds, " "), args)
	}
	require.JSONEq(t, string(app(1, "True", "")), string(decode[admin.Resource](t, s.run("get app/web -o json").ok()).Resource))
	require.Empty(t, s.run("get secrets").ok("No objects found."))
	s.run("get app web -n other").exits(6, "app other/web not found in cluster edge")
	s.run("get app shop/web").exits(2, "-n")
	s.run("get clusters").exits(2, "appbahnctl clusters list")
	s.run("describe all web").exits(2, "choose with -n")
}

func TestStaleDataIsMarkedWithItsAge(t *testing.T) {
	s := newSite(t)
	gone := s.online("gone")
	gone.mirror(app(1, "True", ""))
	gone.goodbye()
	s.online("here").mirror(app(1, "True", ""))

	const notice = "ago); what it last reported is stale."
	require.Regexp(t, `gone +App +shop +web +Ready \(stale \d+s\) .*\nhere +App +shop +web +Ready +\d`, s.run("get apps --all-clusters").ok(notice))
	require.Regexp(t, `Readiness: +Ready \(stale \d+s\)`, s.run("describe app web -c gone").ok(notice))
	s.run("events -c gone").ok(notice)
}

func TestDescribeAndEventsShowWhyAnAppIsNotReady(t *testing.T) {
	s := newSite(t)
	edge := s.online("edge")
	edge.mirror(app(1, "False", "0 of 2 pods are ready"))
	edge.warn("BackOff", "cannot pull web:1")
	edge.report(protocol.AdmissionDenied{Type: protocol.EventAdmissionDenied, Object: web, User: "dev", Operation: "CREATE", Reason: "over quota"})

	description := s.run("describe app web").ok()
	for _, want := range []string{
		`Spec:\n  image: web:1\n`, `Status:\n.*\n  url: https://web.example\n`,
		`Ready +False +Checked .* 0 of 2 pods are ready`, `Warning +BackOff +1 +cannot pull web:1`,
	} {
		require.Regexp(t, want, description)
	}
	require.Regexp(t, `Warning +BackOff +App shop/web +1 +cannot pull web:1`, s.run("events apps web").ok())
	require.Empty(t, s.run("events app other").ok("No events found."))
	require.Regexp(t, `denied +CREATE +App shop/web +dev +over quota`, s.run("admissions -n shop").ok())
}

func TestTextFromAClusterStaysText(t *testing.T) {
	const hostile = "a\x1b[2J\u009b31m\r\nFORGED\tROW\u202e\u2028\x7f\x07"
	s := newSite(t)
	edge := s.online("edge")
	edge.mirror(app(1, "False", hostile))
	edge.warn(hostile, hostile)
	edge.report(protocol.AdmissionDenied{Type: protocol.EventAdmissionDenied, Object: web, User: hostile, Operation: "CREATE", Reason: hostile})
	apply := s.start(configMap("a"), "apply -f -")
	edge.answer(protocol.CommandApply, protocol.ObjectResult{Outcome: protocol.OutcomeFailed, Status: protocol.AckConflict, Message: hostile})
	outputs := []string{apply.exits(1), apply.stderr.String()}

	for _, verb := range []string{"get", "describe app web", "events", "admissions", "commands list", "commands get " + s.commands("edge")[0].CorrelationID} {
		for _, format := range []string{"table", "json", "yaml"} {
			outputs = append(outputs, s.run(verb, "-o", format).ok())
		}
	}
	for _, text := range outputs {
		require.Contains(t, text, "FORGED")
		require.NotRegexp(t, `[\x00-\x09\x0b-\x1f\x7f-\x{9f}\x{202e}\x{2028}]|\nFORGED`, text)
	}

	for _, format := range []string{"json", "yaml"} {
		var events admin.List[admin.Event]
		require.NoError(t, yaml.Unmarshal([]byte(s.run("events -o", format).ok()), &events))
		require.Equal(t, hostile, events.Items[0].Message)
	}
}
