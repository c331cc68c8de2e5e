package main

import (
	"log/slog"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/appbahn/tunnel/operator"
	"github.com/appbahn/tunnel/operator/internal/scope"
	"github.com/appbahn/tunnel/operator/internal/setting"
	"github.com/appbahn/tunnel/protocol"
)

// settings is what the flags and variables have set.
type settings struct {
	options operator.Options
	webhook operator.WebhookOptions

	kubeconfig                  string
	leaderElection              bool
	leaseDuration               time.Duration
	healthListen, metricsListen string
	logFormat                   string
	logLevel                    slog.Level

	// names turns the fields that the library's messages name into their variables.
	names setting.Names
	// unusedFlags explains each typed flag that other settings leave without effect.
	unusedFlags []string
}

// define lists every setting. docs/operator-settings.md is held to it by a test.
func (s *settings) define(flags *pflag.FlagSet) {
	flags.SortFlags = false
	d, o, t, w := newDefiner(flags), &s.options, &s.options.Tunnel, &s.webhook

	d.text(&t.PlatformURL, "platform-url", "OPERATOR_TUNNEL_PLATFORMBASEURL", "", "the platform's address; required")
	d.toggle(&t.AllowHTTP, "allow-http", "OPERATOR_TUNNEL_ALLOWHTTP", false, "allow http:// beyond loopback and .svc names")
	d.text(&t.ClusterName, "cluster-name", "OPERATOR_TUNNEL_CLUSTERNAME", "local", "this cluster's name at the platform")
	d.text(&t.CAFile, "ca-file", "OPERATOR_TUNNEL_CAFILE", "", "PEM certificates to trust in place of the system's")
	d.text(&t.JoinToken, "join-token", "OPERATOR_TUNNEL_JOINTOKEN", "", "a token that approves this cluster when it is new")
	d.count(&t.Concurrency, "concurrency", "OPERATOR_TUNNEL_CONCURRENCY", 64, "commands that run at once")
	d.count(&t.MaxFrameBytes, "max-frame-bytes", "OPERATOR_TUNNEL_MAXFRAMEBYTES", protocol.DefaultMaxFrameBytes, "the largest frame that is read")
	d.count(&t.MaxUploadBytes, "max-upload-bytes", "OPERATOR_TUNNEL_MAXUPLOADBYTES", protocol.DefaultMaxUploadBytes, "the largest request that is sent")
	d.duration(&t.FullSyncInterval, "full-sync-interval", "OPERATOR_FULL_SYNC_INTERVAL", 6*time.Hour, "the longest time between full syncs")
	d.duration(&t.ShutdownGrace, "shutdown-grace", "OPERATOR_SHUTDOWN_GRACE", 20*time.Second, "time to finish commands and say goodbye")

	d.list(&o.AllowedKinds, "allowed-kinds", "OPERATOR_ALLOWED_KINDS", strings.Join(scope.DefaultKinds(), ","), "kinds that the platform may touch")
	d.list(&o.AllowedNamespaces, "allowed-namespaces", "OPERATOR_ALLOWED_NAMESPACES", "", "namespaces that the platform may touch; unset means all but kube-*")
	d.list(&o.DeniedNamespaces, "denied-namespaces", "OPERATOR_DENIED_NAMESPACES", "", "namespaces that it may not, whatever is allowed")
	d.toggle(&o.Adopt, "adopt", "OPERATOR_ADOPT", false, "let an apply take over objects that others made")
	d.duration(&o.CommandTimeout, "command-timeout", "OPERATOR_COMMAND_TIMEOUT", operator.DefaultCommandTimeout, "how long an apply or a delete retries")

	d.text(&s.kubeconfig, "kubeconfig", "KUBECONFIG", "", "kubeconfig files; unset means the pod's service account, or else ~/.kube/config")
	d.text(&o.Namespace, "namespace", "OPERATOR_NAMESPACE", "", "the operator's own namespace; unset means the pod's, or else "+defaultNamespace)
	d.toggle(&s.leaderElection, "leader-election", "OPERATOR_LEADER_ELECTION", true, "let only the holder of a Lease connect")
	d.duration(&s.leaseDuration, "lease-duration", "OPERATOR_LEASE_DURATION", operator.DefaultLeaseDuration, "how long a standby waits for a dead leader")

	d.text(&w.Listen, "webhook-listen", "OPERATOR_WEBHOOK_LISTEN", "", "address of the admission webhook; off if unset")
	d.text(&w.Service, "webhook-service", "OPERATOR_WEBHOOK_SERVICE", "", "the Service that leads to the webhook, in a pod")
	d.text(&w.URL, "webhook-url", "OPERATOR_WEBHOOK_URL", "", "the URL that leads to the webhook, outside a pod")
	d.text(&w.Configuration, "webhook-configuration", "OPERATOR_WEBHOOK_CONFIGURATION", "appbahn-operator", "the name of the ValidatingWebhookConfiguration")
	d.text(&w.PodName, "pod-name", "OPERATOR_POD_NAME", "", "this pod's name, to label it while it leads")

	d.text(&s.healthListen, "health-listen", "OPERATOR_HEALTH_LISTEN", "", "address of /healthz and /readyz; off if unset")
	d.text(&s.metricsListen, "metrics-listen", "OPERATOR_METRICS_LISTEN", "", "address of /metrics; off if unset")
	d.text(&s.logFormat, "log-format", "OPERATOR_LOG_FORMAT", "text", "text or json")
	d.level(&s.logLevel, "log-level", "OPERATOR_LOG_LEVEL", "debug, info, warn or error")

	s.names = d.names(o, t, w)
}
