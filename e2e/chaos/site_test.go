//go:build chaos

package chaos_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/appbahn/tunnel/e2e/chaos"
	"github.com/appbahn/tunnel/e2e/harness"
	"github.com/appbahn/tunnel/protocol/admin"
)

const leaseDuration = 4 * time.Second

// site is a cluster with two operator pods, so that one can take over from the other.
type site struct {
	*harness.Cluster
	t        *testing.T
	pods     []*harness.Program
	observer *observer
	freezes  []chaos.Freeze
}

func startSite(t *testing.T, name, platformURL string) *site {
	cluster := harness.SharedKube(t).NewCluster(t, name)
	s := &site{Cluster: cluster, t: t, observer: startObserver(t, cluster)}
	for range 2 {
		s.pods = append(s.pods, cluster.StartOperator(platformURL, harness.Env{"OPERATOR_LEASE_DURATION": leaseDuration.String()}))
	}
	return s
}

// leaders returns the pods that have led since they started. Since one that
// loses the Lease exits, there are two only until an ex-leader notices.
func (s *site) leaders() (leaders []*harness.Program) {
	for _, pod := range s.pods {
		if pod.Running() && strings.Contains(pod.Log(), "Successfully acquired lease") {
			leaders = append(leaders, pod)
		}
	}
	return leaders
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
