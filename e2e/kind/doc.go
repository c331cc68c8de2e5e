// Package kind tests the images, the manifests and the chart in real pods, on
// two kind clusters. `make e2e` creates those and runs it.
package kind
