package api_test

import (
	"context"
	"crypto/rsa"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/operator/tunnel/internal/api"
	"github.com/appbahn/tunnel/operator/tunnel/internal/link"
	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/token"
)

// transport records calls, and refuses a token that is not valid at present.
type transport struct {
	calls []link.Call
	err   error
}

func (t *transport) Post(_ context.Context, call link.Call) error {
	t.calls = append(t.calls, call)
	if _, err := token.Parse(call.Token, time.Now()); err != nil && call.Token != "" {
		return &protocol.Problem{Status: http.StatusUnauthorized, Code: protocol.CodeUnauthenticated, ServerTime: time.Now()}
	}
	return t.err
}

func (*transport) Stream(context.Context, string, url.Values, string) (io.ReadCloser, error) {
	return nil, errors.ErrUnsupported
}

func (t *transport) last() link.Call { return t.calls[len(t.calls)-1] }

func newPlatform(skew time.Duration) (*api.Platform, *transport) {
	path := &transport{}
	clock := func() time.Time { return time.Now().Add(skew) }
	return api.New(path, api.Identity{ClusterName: "edge", InstanceID: "1"}, clock, func(protocol.Code) {}, slog.New(slog.DiscardHandler)), path
}

func newKey(t *testing.T) *rsa.PrivateKey {
	key, err := token.GenerateKey()
	require.NoError(t, err)
	return key
}

func TestATokenIsReusedUntilItAgesOrTheKeyChanges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		platform, path := newPlatform(0)
		key := newKey(t)
		signed := api.Signed{Platform: platform, Key: func() *rsa.PrivateKey { return key }}
		post := func() string {
			require.NoError(t, signed.Post(t.Context(), link.Call{}))
			return path.last().Token
		}
		first := post()
		time.Sleep(3 * time.Minute)
		require.Equal(t, first, post())
		time.Sleep(time.Minute)
		second := post()
		require.NotEqual(t, first, second)
		key = newKey(t)
		require.NotEqual(t, second, post())
	})
}

func TestA401IsRepeatedOnlyIfItShowsClockSkew(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		platform, path := newPlatform(time.Hour)
		key := newKey(t)
		require.NoError(t, platform.Post(t.Context(), key, link.Call{}))
		require.Len(t, path.calls, 2)
		require.Equal(t, time.Hour, platform.ClockSkew())

		path.err = &protocol.Problem{Status: http.StatusUnauthorized, ServerTime: time.Now()}
		require.Error(t, platform.Post(t.Context(), key, link.Call{}))
		require.Len(t, path.calls, 3)
	})
}

func TestTimeoutsGrowWithTheBodyAndAfterEachTimeout(t *testing.T) {
	platform, path := newPlatform(0)
	platform.SetKeepalive(time.Second)
	post := func(err error, size int) float64 {
		path.err = err
		require.Equal(t, err, platform.Post(t.Context(), nil, link.Call{Body: make([]byte, size)}))
		return path.last().Timeout.Seconds()
	}
	for _, want := range []float64{2, 4, 8, 16, 16} {
		require.Equal(t, want, post(link.ErrTimeout, 0))
	}
	post(nil, 0)
	require.Equal(t, 2.0+16, post(nil, 512<<10))
}

func TestRawJSONIsSentNoLargerThanItWasCounted(t *testing.T) {
	platform, path := newPlatform(0)
	require.NoError(t, platform.Post(t.Context(), nil, link.Call{Request: json.RawMessage(`"<a>&"`)}))
	require.Equal(t, `"<a>&"`, string(path.last().Body))
	require.True(t, link.RefusesContent(platform.Post(t.Context(), nil, link.Call{Request: json.RawMessage(`{"a":`)})))
}

func TestRawJSONIsSentAsItIs(t *testing.T) {
	platform, path := newPlatform(0)
	for name, raw := range map[string]string{
		"invalid UTF-8":    "{\"\xff\":\"a\xc3\"}",
		"a lone surrogate": `"\ud800"`,
		"duplicate names":  `{"a":1,"a":2}`,
		"escapes":          `"\u0000\u003c\/` + "\u2028\"",
		"numbers":          `[1.50,-0,1e999,12345678901234567890123]`,
		"deep nesting":     strings.Repeat("[", 9990) + strings.Repeat("]", 9990),
	} {
		item := protocol.ResourceItem{Resource: json.RawMessage(raw)}
		require.NoError(t, platform.Post(t.Context(), nil, link.Call{Request: item}), name)
		require.Equal(t, `{"resource":`+raw+`}`, string(path.last().Body), name)
	}
}

func TestARequestMeansWhatItWouldFromEncodingJSON(t *testing.T) {
	platform, path := newPlatform(0)
	for _, request := range []any{
		protocol.AckRequest{Response: protocol.Response{Message: "\xff\xc3 \x00 <&> \u2028", Payload: json.RawMessage(`{}`)}},
		protocol.AckRequest{Response: protocol.Response{Payload: json.RawMessage(`""`)}},
		protocol.AckRequest{},
		protocol.BatchAckRequest{},
		protocol.EventsRequest{},
		protocol.FullSyncChunk{Items: []protocol.ResourceItem{}, CompleteExcept: []protocol.GroupKind{}},
		protocol.RegisterRequest{},
	} {
		want, err := json.Marshal(request)
		require.NoError(t, err)
		require.NoError(t, platform.Post(t.Context(), nil, link.Call{Request: request}))
		require.JSONEq(t, string(want), string(path.last().Body))
		require.LessOrEqual(t, len(path.last().Body), len(want))
	}
}
