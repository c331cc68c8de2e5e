package admission

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/resource"

	appv1 "github.com/appbahn/tunnel/operator/api/v1"
	"github.com/appbahn/tunnel/operator/internal/clustertest"
	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/quota"
)

func most(limit int64) *int64 { return &limit }

func TestEachLimitHoldsOnCreateAndSaysHowMuch(t *testing.T) {
	f := start(t)
	require.NoError(t, f.create(f.operator, "first", 2))
	for message, limits := range map[string]protocol.Limits{
		"Apps: limit 1, used 1, requested 1 more":               {Resources: most(1)},
		"Apps: limit 0, used 1, requested 1 more":               {Resources: most(0)},
		"replicas: limit 4, used 2, requested 3 more":           {Replicas: most(4)},
		"cpu: limit 499m, used 200m, requested 300m more":       {CPUMillicores: most(499)},
		"memory: limit 319Mi, used 128Mi, requested 192Mi more": {MemoryMB: most(319)},
	} {
		f.limit(limits)
		requireDenied(t, f.create(f.member, "second", 3), message)
		requireDenied(t, f.create(f.operator, "second", 3), message)
	}
	f.limit(protocol.Limits{Resources: most(2), Replicas: most(5), CPUMillicores: most(500), MemoryMB: most(320)})
	require.NoError(t, f.create(f.member, "second", 3))
}

func TestLimitsHoldOnUpdateAndScale(t *testing.T) {
	f := start(t)
	f.limit(protocol.Limits{CPUMillicores: most(500)})
	require.NoError(t, f.create(f.member, "api", 1))
	require.NoError(t, f.create(f.member, "web", 1))

	requireDenied(t, f.patch(f.member, "web", `{"spec":{"replicas":5}}`), "limit 500m, used 200m, requested 400m more")
	requireDenied(t, f.patch(f.member, "web", `{"spec":{"cpu":"0.5"}}`), "requested 400m more")
	requireDenied(t, f.scale(f.member, "web", 5), "requested 400m more")
	require.NoError(t, f.scale(f.member, "web", 4))
	requireDenied(t, f.scale(f.member, "api", 2), "used 500m")
}

func TestWhatIsGivenUpCanBeUsedAtOnce(t *testing.T) {
	f := start(t)
	f.limit(protocol.Limits{Replicas: most(3)})
	require.NoError(t, f.create(f.member, "web", 3))
	require.NoError(t, f.scale(f.member, "web", 0))
	require.NoError(t, f.create(f.member, "api", 3))
}

func TestShrinkingIsAllowedOverALoweredQuota(t *testing.T) {
	f := start(t)
	require.NoError(t, f.create(f.operator, "web", 9))
	f.limit(protocol.Limits{Resources: most(0), Replicas: most(2), CPUMillicores: most(100)})

	require.NoError(t, f.scale(f.member, "web", 8))
	require.NoError(t, f.patch(f.member, "web", `{"spec":{"cpu":"50m"}}`))
	require.NoError(t, f.patch(f.member, "web", `{"spec":{"image":"web:2","memory":"1Gi"}}`))
	requireDenied(t, f.scale(f.member, "web", 9), "replicas: limit 2", "cpu: limit 100m")
	requireDenied(t, f.patch(f.member, "web", `{"spec":{"replicas":7,"cpu":"1"}}`), "cpu: limit 100m")
}

func TestAnAppOfUnknownSizeCannotSlipUnderALimit(t *testing.T) {
	f := start(t)
	require.NoError(t, f.operator.Create(t.Context(), clustertest.App(f.namespace, "from-before")))
	f.limit(protocol.Limits{CPUMillicores: most(1000), MemoryMB: most(1000)})
	require.NoError(t, f.create(f.member, "sized", 1))

	requireDenied(t, f.member.Create(t.Context(), clustertest.App(f.namespace, "unsized")), "set spec.cpu and spec.memory")
	requireDenied(t, f.patch(f.member, "sized", `{"spec":{"memory":null}}`), "set spec.memory")
	requireDenied(t, f.scale(f.member, "from-before", 2), "set spec.cpu")
	require.NoError(t, f.patch(f.member, "from-before", `{"spec":{"image":"web:2"}}`))
}

func TestAmountsRoundUpAndNeverWrapAround(t *testing.T) {
	t.Parallel()
	require.EqualValues(t, 3*96, amountsOf(appv1.AppSpec{Replicas: new(int32(3)), Memory: new(resource.MustParse("100M"))})[quota.Mebibytes])

	largest := amountsOf(appv1.AppSpec{Replicas: new(int32(math.MaxInt32)), Memory: new(resource.MustParse("1Pi"))})
	var sum quota.Amounts
	for range 5 {
		sum = sum.Plus(largest)
	}
	require.EqualValues(t, int64(math.MaxInt64), sum[quota.Mebibytes])
}
