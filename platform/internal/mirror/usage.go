package mirror

import (
	"context"
	"encoding/json"
	"math"
	"regexp"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/appbahn/tunnel/platform/internal/cluster"
	"github.com/appbahn/tunnel/platform/internal/paging"
	"github.com/appbahn/tunnel/platform/internal/store"
	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

const appGroup = "tunnel.appbahn.eu"

// Usage adds up the mirrored Apps of each environment.
func (s *Service) Usage(ctx context.Context, name string) (*admin.List[admin.Usage], error) {
	if _, err := s.store.Cluster(ctx, name); err != nil {
		return nil, cluster.OrNotFound(name, err)
	}
	policy, err := store.LoadSnapshot[protocol.QuotaRBAC](ctx, s.store, name)
	if err != nil {
		return nil, err
	}
	used := map[string]admin.Amounts{}
	for page := (admin.Page{Size: admin.MaxPageSize}); len(policy.Snapshot.Environments) > 0; {
		apps, err := s.store.ListResources(ctx, name, admin.ObjectFilter{Kind: "App"}, page)
		if err != nil {
			return nil, err
		}
		for _, app := range apps.Items {
			if app.APIGroup == appGroup {
				used[app.Namespace] = addApp(used[app.Namespace], app.Content)
			}
		}
		if page.Token = apps.NextPageToken; page.Token == "" {
			break
		}
	}
	return paging.Map(admin.List[protocol.Environment]{Items: policy.Snapshot.Environments}, func(e protocol.Environment) admin.Usage {
		return admin.Usage{Namespace: e.Namespace, Limits: e.Limits, Used: used[e.Namespace]}
	}), nil
}

func addApp(sum admin.Amounts, manifest []byte) admin.Amounts {
	var app struct {
		Spec struct {
			Replicas int32           `json:"replicas"`
			CPU      json.RawMessage `json:"cpu"`
			Memory   json.RawMessage `json:"memory"`
		} `json:"spec"`
	}
	app.Spec.Replicas = 1
	_ = json.Unmarshal(manifest, &app) // A field that cannot be read counts as absent.
	replicas := int64(max(app.Spec.Replicas, 0))
	sum.Resources++
	sum.Replicas += replicas
	sum.CPUMillicores += replicas * amount(app.Spec.CPU, 0.001)
	sum.MemoryMB += replicas * amount(app.Spec.Memory, 1<<20)
	return sum
}

// plainQuantity leaves out huge exponents, which take the parser minutes.
var plainQuantity = regexp.MustCompile(`^"?\+?[0-9.]{1,24}([a-zA-Z]{0,2}|[eE][-+]?[0-9]{1,2})"?$`)

// amount returns a quantity in whole units, rounded up.
func amount(text json.RawMessage, unit float64) int64 {
	var quantity resource.Quantity
	if !plainQuantity.Match(text) || quantity.UnmarshalJSON(text) != nil {
		return 0
	}
	const roundingSlack = 1e-7
	return int64(min(math.Ceil(quantity.AsApproximateFloat64()/unit-roundingSlack), math.MaxInt32))
}
