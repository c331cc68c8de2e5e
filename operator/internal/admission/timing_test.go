package admission

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/quota"
)

// freshInstall is a cluster whose webhook configuration never keeps what is written to it.
type freshInstall struct{ client.Client }

func (freshInstall) Get(_ context.Context, _ client.ObjectKey, into client.Object, _ ...client.GetOption) error {
	into.(*registrationv1.ValidatingWebhookConfiguration).Webhooks = []registrationv1.ValidatingWebhook{{Name: webhookName}}
	return nil
}

func (freshInstall) Update(context.Context, client.Object, ...client.UpdateOption) error { return nil }

func TestTheRouteIsRetriedSoonAndThenCheckedAtItsInterval(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, stop := context.WithCancel(t.Context())
		const rounds = "xxxxxxx..xx." // An x fails.
		var pauses []int64
		last := time.Now()
		r := &route{
			endpoint: Endpoint{URL: "https://webhook.example"}, certificates: &certificates{host: "webhook.example", ttl: time.Hour},
			interval: 10 * time.Second, writer: freshInstall{}, live: freshInstall{}, logger: slog.New(slog.DiscardHandler),
			fence: func(context.Context) error {
				pauses, last = append(pauses, time.Since(last).Milliseconds()), time.Now()
				if len(pauses) == len(rounds) {
					stop()
				}
				if rounds[len(pauses)-1] == 'x' {
					return errors.New("the API server is away")
				}
				return nil
			},
		}
		r.maintainUntilDone(ctx)
		require.Equal(t, []int64{0, 250, 500, 1000, 2000, 4000, 8000, 10_000, 10_000, 10_000, 250, 500}, pauses)
	})
}

func TestAReservationLastsItsTimeAndIsThenSweptAway(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLedger(func(context.Context, string) (storedApps, error) { return storedApps{}, nil }, time.Minute)
		admit := func(name string) error {
			return l.admit(t.Context(), claim{name: name, wants: quota.OfApp(1, 0, 0)}, protocol.Limits{Resources: most(1)})
		}
		require.NoError(t, admit("never-stored"))
		time.Sleep(time.Minute)
		l.sweep(t.Context())
		require.ErrorContains(t, admit("next"), "writes still under way")

		time.Sleep(time.Second)
		l.sweep(t.Context())
		require.Empty(t, l.accounts)
		require.NoError(t, admit("next"))
	})
}
