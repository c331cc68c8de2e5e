package scenarios

import (
	"encoding/base64"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/http/httpproxy"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/appbahn/tunnel/e2e/harness"
)

// startConnectProxy is the only way to [harness.PlatformHost]. It returns its
// own host and port, and fails the test if it is asked for any other host.
func startConnectProxy(t *testing.T, platform *harness.Platform, credentials string) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !assert.Equal(t, "CONNECT "+harness.PlatformHost+":443", r.Method+" "+r.Host) {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		if r.Header.Get("Proxy-Authorization") != "Basic "+base64.StdEncoding.EncodeToString([]byte(credentials)) {
			w.WriteHeader(http.StatusProxyAuthRequired)
			return
		}
		upstream, err := net.Dial("tcp", platform.Address)
		if err != nil {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		defer func() { _ = upstream.Close() }()
		client, _, err := http.NewResponseController(w).Hijack()
		if !assert.NoError(t, err) {
			return
		}
		_, _ = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
		go func() { _, _ = io.Copy(client, upstream); _ = client.Close() }()
		_, _ = io.Copy(upstream, client)
	}))
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

// proxiableKubeconfig respells the API server's host. Go never uses a proxy for
// loopback, which would hide a Kubernetes client that follows HTTPS_PROXY.
func proxiableKubeconfig(t *testing.T, path string) string {
	config, err := clientcmd.LoadFromFile(path)
	require.NoError(t, err)
	for _, cluster := range config.Clusters {
		server, err := url.Parse(cluster.Server)
		require.NoError(t, err)
		cluster.TLSServerName, server.Host = server.Hostname(), "LocalHost:"+server.Port()
		cluster.Server = server.String()
		chosen, err := (&httpproxy.Config{HTTPSProxy: "proxy.test"}).ProxyFunc()(server)
		require.NoError(t, err)
		require.NotNil(t, chosen, "this spelling no longer goes through a proxy")
	}
	respelt := filepath.Join(t.TempDir(), "kubeconfig")
	require.NoError(t, clientcmd.WriteToFile(*config, respelt))
	return respelt
}

func TestOnlyTheTunnelGoesThroughAConnectProxy(t *testing.T) {
	t.Parallel()
	certificate := harness.NewCertificate(t, "Private CA")
	platform := harness.StartPlatform(t, certificate.PlatformEnv(t))
	proxy := startConnectProxy(t, platform, "operator:new p@ss hunter2")
	cluster := harness.SharedKube(t).NewCluster(t, "proxied")
	platformURL := "https://" + harness.PlatformHost
	operator := cluster.StartOperator(platformURL, harness.Env{
		"HTTPS_PROXY":            "http://operator:old-hunter2@" + proxy,
		"OPERATOR_TUNNEL_CAFILE": harness.WriteFile(t, "ca.crt", certificate.CA),
		"OPERATOR_LOG_LEVEL":     "debug",
		"KUBECONFIG":             proxiableKubeconfig(t, cluster.OperatorEnv(platformURL)["KUBECONFIG"]),
	})
	operator.WaitLog("cannot reach the platform", proxy, "407 Proxy Authentication Required")
	refused := harness.Run(t, operator.Env(), "", harness.Binary(t, "appbahn-operator"), "doctor")
	require.Equal(t, 1, refused.ExitCode)
	require.Regexp(t, `failed +proxy .*407`, refused.Stdout)

	operator.Restart(harness.Env{"HTTPS_PROXY": "http://operator:new%20p%40ss%20hunter2@" + proxy})
	platform.Approve(cluster)
	platform.Apply(cluster.Name, harness.ConfigMap(cluster.Namespace, "proxied", "text", "hello"))
	platform.WaitMirrored(cluster.Name, "ConfigMap", "proxied")
	operator.Stop()
	require.Contains(t, operator.Log(), "said goodbye")
	require.NotContains(t, operator.AllLogs()+refused.Output(), "hunter2")
}
