//go:build chaos

package chaos_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/appbahn/tunnel/e2e/chaos"
	"github.com/appbahn/tunnel/e2e/harness"
	"github.com/appbahn/tunnel/protocol/admin"
)

const leaseDuration = 4 * time.Second

// site is a cluster with two operator pods, so that one can take over from the other.
type site struct {
	*harness.Cluster
	t        *testing.T
	pods     map[string]*harness.Program
	observer *observer
	freezes  []chaos.Freeze
}

func startSite(t *testing.T, name, platformURL string) *site {
	cluster := harness.SharedKube(t).NewCluster(t, name)
	s := &site{Cluster: cluster, t: t, pods: map[string]*harness.Program{}, observer: startObserver(t, cluster)}
	for _, pod := range []string{"pod-a", "pod-b"} {
		s.pods[pod] = cluster.StartOperator(platformURL, harness.Env{"OPERATOR_POD_NAME": pod, "OPERATOR_LEASE_DURATION": leaseDuration.String()})
	}
	return s
}

// leader returns the pod that the Lease names, or nil.
func (s *site) leader() *harness.Program {
	var leases coordinationv1.LeaseList
	if s.Kube.Client.List(s.t.Context(), &leases, client.InNamespace(s.OperatorNamespace)) != nil {
		return nil
	}
	for _, lease := range leases.Items {
		for name, pod := range s.pods {
			if holder := lease.Spec.HolderIdentity; holder != nil && strings.HasPrefix(*holder, name) {
				return pod
			}
		}
	}
	return nil
}

// restartExited does a kubelet's job. An operator exits when it has lost the Lease.
func (s *site) restartExited() {
	for _, pod := range s.pods {
		if !pod.Running() {
			pod.Start()
		}
	}
}

func (s *site) history(platform *admin.Client, commands []chaos.Command) (chaos.History, error) {
	queue, queueErr := readQueue(s.t.Context(), platform, s.Name)
	mirror, mirrorErr := readMirror(s.t.Context(), platform, s.Name)
	live, liveErr := s.observer.live(s.t.Context())
	history := chaos.History{Commands: commands, Stored: queue, Changes: s.observer.seen(), Freezes: s.freezes, Live: live, Mirror: mirror}
	return history, errors.Join(queueErr, mirrorErr, liveErr)
}
