package scenarios

import (
	"errors"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/e2e/faultproxy"
	"github.com/appbahn/tunnel/e2e/harness"
	"github.com/appbahn/tunnel/operator/tunnel"
)

func TestDoctorPassesASoundPathAndLeavesTheSessionAlone(t *testing.T) {
	t.Parallel()
	certificate := harness.NewCertificate(t, "Private CA")
	platform := harness.StartPlatform(t, certificate.PlatformEnv(t), usualKeepalive)
	cluster := harness.SharedKube(t).NewCluster(t, "examined")
	operator := cluster.StartOperator(platform.URL, harness.Env{"OPERATOR_TUNNEL_CAFILE": harness.WriteFile(t, "ca.crt", certificate.CA)})
	doctor := func(changes harness.Env) harness.Result {
		env := cluster.OperatorEnv(platform.URL, operator.Env(), changes)
		return harness.Run(t, env, "", harness.Binary(t, "appbahn-operator"), "doctor", "--watch=4s")
	}
	operator.WaitLog("waiting for approval")
	require.Regexp(t, `failed +TLS .*Private CA.*\n.*OPERATOR_TUNNEL_CAFILE`, doctor(harness.Env{"OPERATOR_TUNNEL_CAFILE": ""}).Stdout)
	pending := doctor(nil)
	require.Equal(t, 1, pending.ExitCode)
	require.Contains(t, pending.Stdout, "appbahnctl clusters approve examined --fingerprint "+cluster.Fingerprint())

	platform.Approve(cluster)
	before := platform.WaitOnline(cluster.Name)
	report := doctor(nil).OK()
	t.Log(report)
	for _, check := range []string{"DNS", "connection", "TLS", "platform", "clock", "approval", "body limit", "buffering", "response time"} {
		require.Regexp(t, `(?m)^ok +`+check, report)
	}
	require.Equal(t, before.ConnectedAt, platform.WaitOnline(cluster.Name).ConnectedAt)
}

func TestDoctorNamesTheHopAtFault(t *testing.T) {
	t.Parallel()
	platform := harness.StartPlatform(t)
	approved := agentConfig(t, platform, platform.URL)
	connectAgent(t, approved)
	answer := func(status int) faultproxy.Faults {
		return faultproxy.Faults{Decide: func(*http.Request) faultproxy.Action { return faultproxy.Action{Status: status} }}
	}
	cutStreams := faultproxy.Faults{Decide: func(r *http.Request) (action faultproxy.Action) {
		if r.Method == http.MethodGet {
			action.CutAfterBytes = 60
		}
		return action
	}}
	via := func(proxy *url.URL, err error) func(*tunnel.Config) {
		return func(c *tunnel.Config) { c.Proxy = func(*http.Request) (*url.URL, error) { return proxy, err } }
	}
	closed := harness.Address(t)

	for name, c := range map[string]struct {
		faults faultproxy.Faults
		change func(*tunnel.Config)
		want   string
	}{
		// A name with an empty label is refused without a query to any server.
		"unknown name":  {change: func(c *tunnel.Config) { c.PlatformURL = "https://platform..test" }, want: `failed +DNS .*no such host`},
		"closed port":   {change: func(c *tunnel.Config) { c.PlatformURL = "http://" + closed }, want: `failed +connection .*refused`},
		"dead proxy":    {change: via(&url.URL{Scheme: "http", Host: closed}, nil), want: `failed +proxy .*refused`},
		"garbled proxy": {change: via(nil, errors.New("user:password")), want: `failed +proxy +the proxy setting cannot be used`},
		"no TLS": {
			change: func(c *tunnel.Config) { c.PlatformURL = strings.Replace(c.PlatformURL, "http", "https", 1) },
			want:   `failed +TLS .*\n.*speaks TLS`,
		},
		"wrong prefix":  {faults: faultproxy.Faults{StripPrefix: "/tunnel"}, want: `failed +platform .*404.*\n.*path prefix`},
		"sign-in":       {faults: answer(http.StatusUnauthorized), want: `failed +platform .*401.*\n.*sign-in`},
		"platform down": {faults: answer(http.StatusServiceUnavailable), want: `failed +platform .*503.*\n.*running`},
		"slow clock": {
			change: func(c *tunnel.Config) { c.Now = func() time.Time { return time.Now().Add(-10 * time.Minute) } },
			want:   `(?s)warning +clock +(9m|10m).* behind .*ok +approval`,
		},
		"no key":       {change: func(c *tunnel.Config) { c.Keys = tunnel.StaticKey(nil) }, want: `failed +approval +there is no key`},
		"other name":   {change: func(c *tunnel.Config) { c.ClusterName = "misspelt" }, want: `failed +approval .*\n.*cluster's name`},
		"body limit":   {faults: faultproxy.Faults{BodyLimit: 100 << 10}, want: `warning +body limit +64 KiB passes, but not 128 KiB`},
		"buffering":    {faults: faultproxy.Faults{Buffer: true}, want: `warning +buffering .*\n.*polls`},
		"response cap": {faults: cutStreams, want: `warning +response time +the stream was cut`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			config := approved
			config.PlatformURL = startFaultyPath(t, platform, c.faults).URL()
			if c.change != nil {
				c.change(&config)
			}
			var report strings.Builder
			for finding := range newAgent(t, config).Diagnose(t.Context(), 5*time.Second) {
				report.WriteString(finding.String() + "\n")
			}
			require.Regexp(t, c.want, report.String())
		})
	}
}
