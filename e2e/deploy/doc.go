// Package deploy tests the manifests, the chart and the alert rules without a
// node: rendered, and on a real API server. Package kind runs them in pods.
package deploy
