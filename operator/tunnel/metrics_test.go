package tunnel_test

import (
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/operator/tunnel"
)

type registry struct{ *prometheus.Registry }

func newRegistry() registry { return registry{prometheus.NewPedanticRegistry()} }

func (r registry) attach(config *tunnel.Config) { config.Metrics = r }

// value sums a counter's or gauge's series that have all these label values.
func (r registry) value(t testing.TB, name string, labels ...string) (sum float64) {
	families, err := r.Gather()
	assert.NoError(t, err)
	for _, family := range families {
		for _, metric := range family.GetMetric() {
			var values []string
			for _, label := range metric.GetLabel() {
				values = append(values, label.GetValue())
			}
			if family.GetName() == name && (labels == nil || assert.ObjectsAreEqual(labels, values)) {
				sum += metric.GetCounter().GetValue() + metric.GetGauge().GetValue()
			}
		}
	}
	return sum
}

func TestMetricsFollowTheTunnel(t *testing.T) {
	t.Parallel()
	p, metrics := newPlatform(t), newRegistry()
	newOperator(p, metrics.attach).start()
	p.accept().close()
	s := p.accept()
	s.command("t/made-up", "1", "{}")
	p.awaitAck("1")
	s.settle()

	require.EqualValues(t, 2, metrics.value(t, "appbahn_operator_sessions_opened_total", "streaming"))
	require.EqualValues(t, 1, metrics.value(t, "appbahn_operator_tunnel_state", "streaming"))
	require.EqualValues(t, 1, metrics.value(t, "appbahn_operator_tunnel_state"))
	require.EqualValues(t, 1, metrics.value(t, "appbahn_operator_commands_total", "Ok", "ping"))
	require.EqualValues(t, 1, metrics.value(t, "appbahn_operator_commands_total", "Unsupported", "unknown"))
}
