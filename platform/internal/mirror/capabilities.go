package mirror

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/appbahn/tunnel/platform/internal/cluster"
	"github.com/appbahn/tunnel/platform/internal/safetext"
	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

// maxKindBytes bounds one kind as JSON, its error aside.
const maxKindBytes = 4 << 10

// Kinds returns what a cluster serves, which is empty until its operator has reported.
func (s *Service) Kinds(ctx context.Context, name string) (*admin.KindList, error) {
	if _, err := s.store.Cluster(ctx, name); err != nil {
		return nil, cluster.OrNotFound(name, err)
	}
	report, err := s.store.Capabilities(ctx, name)
	if report == nil {
		return &admin.KindList{Items: []protocol.Kind{}}, err
	}
	return &admin.KindList{Items: report.Kinds, Truncated: report.Truncated}, nil
}

func capabilities(report protocol.Capabilities) event {
	if len(report.Kinds) > protocol.MaxKinds {
		return event{fault: fmt.Errorf("a report may have %d kinds, not %d", protocol.MaxKinds, len(report.Kinds))}
	}
	if jsonSize(report.Permissions) > protocol.MaxPermissionsBytes {
		return event{fault: fmt.Errorf("permissions is longer than %d bytes", protocol.MaxPermissionsBytes)}
	}
	for i, kind := range report.Kinds {
		report.Kinds[i].Error = safetext.Clip(kind.Error, protocol.MaxKindErrorBytes)
		kind.Error = ""
		if jsonSize(kind) > maxKindBytes {
			return event{fault: fmt.Errorf("kinds[%d] is longer than %d bytes", i, maxKindBytes)}
		}
	}
	return event{store: func(ctx context.Context, w *writer) error {
		return w.tx.PutCapabilities(ctx, w.report.ClusterName, w.report.InstanceID, report)
	}}
}

func jsonSize(value any) int {
	text, _ := json.Marshal(value) // Strings and booleans always encode.
	return len(text)
}
