package tunnel

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rsa"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"github.com/appbahn/tunnel/operator/tunnel/internal/link"
	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/token"
)

const (
	tokenReuse = token.MaxLifetime - time.Minute
	// notableSkew is well above a slow round trip, and well below what the
	// platform allows.
	notableSkew = token.MaxSkew / 2
	// slowestUpload is the rate, in bytes a second, that a timeout allows for.
	slowestUpload = 32 << 10
	maxPatience   = 3
)

// api signs calls, and learns from their replies what the platform's time is
// and how long to wait for it.
type api struct {
	*Client
	link *link.Link

	keepaliveInterval atomic.Int64
	skew              atomic.Int64
	// patience counts timeouts in a row. Each doubles the next timeout, so
	// that a slow path is not mistaken for a dead one for ever.
	patience atomic.Int32

	mu     sync.Mutex
	cached mintedToken
}

type mintedToken struct {
	text     string
	key      *rsa.PrivateKey
	issuedAt time.Time
}

// keepalive is K: the platform's, once a hello-ack has told it.
func (a *api) keepalive() time.Duration {
	return cmp.Or(time.Duration(a.keepaliveInterval.Load()), protocol.DefaultKeepalive)
}

func (a *api) clockSkew() time.Duration { return time.Duration(a.skew.Load()) }

func (a *api) observeTime(serverTime time.Time) {
	if serverTime.IsZero() {
		return
	}
	skew := a.config.Now().Sub(serverTime)
	before := time.Duration(a.skew.Swap(int64(skew)))
	if skew.Abs() > notableSkew && (skew-before).Abs() > notableSkew {
		a.log.Warn("correcting for clock skew", "aheadOfPlatformBy", skew.Round(time.Second))
	}
}

func (a *api) token(key *rsa.PrivateKey) (string, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	// Without the monotonic reading, a step of the wall clock counts as age.
	now := a.config.Now().Round(0).Add(-a.clockSkew())
	if age := now.Sub(a.cached.issuedAt); a.cached.key == key && age > -notableSkew && age < tokenReuse {
		return a.cached.text, nil
	}
	text, err := token.Mint(key, token.Claims{
		ClusterName: a.config.ClusterName, InstanceID: a.instanceID,
		IssuedAt: now, ExpiresAt: now.Add(token.MaxLifetime),
	})
	if err != nil {
		return "", err
	}
	a.cached = mintedToken{text: text, key: key, issuedAt: now}
	return text, nil
}

func (a *api) postJSON(ctx context.Context, path string, request, reply any) error {
	body, err := json.Marshal(request)
	if err != nil {
		return fmt.Errorf("encode the request: %w", err)
	}
	return a.post(ctx, a.keys.current.Load(), link.Call{Path: path, Body: body, Reply: reply})
}

// post signs the call with key, unless that is nil.
func (a *api) post(ctx context.Context, key *rsa.PrivateKey, call link.Call) error {
	patience := a.patience.Load()
	call.Timeout = (2*a.keepalive() + time.Duration(len(call.Body))*time.Second/slowestUpload) << patience
	err := a.signed(key, func(token string) error {
		call.Token = token
		return a.link.Post(ctx, call)
	})
	if err == nil && patience > 0 {
		a.patience.Store(0)
	} else if errors.Is(err, link.ErrTimeout) {
		a.patience.Store(min(patience+1, maxPatience))
	}
	return err
}

func (a *api) stream(ctx context.Context, key *rsa.PrivateKey, path string, query url.Values) (io.ReadCloser, error) {
	bearer, err := a.token(key)
	if err != nil {
		return nil, err
	}
	body, err := a.link.Stream(ctx, path, query, bearer)
	a.observeRefusal(err)
	return body, err
}

// signed repeats a call once if its 401 showed that the token's time was wrong.
func (a *api) signed(key *rsa.PrivateKey, call func(token string) error) error {
	for repeated := false; ; repeated = true {
		var bearer string
		var err error
		skew := a.clockSkew()
		if key != nil {
			if bearer, err = a.token(key); err != nil {
				return err
			}
		}
		err = call(bearer)
		a.observeRefusal(err)
		if repeated || link.StatusOf(err) != http.StatusUnauthorized || (a.clockSkew()-skew).Abs() < notableSkew {
			return err
		}
	}
}

func (a *api) observeRefusal(err error) {
	if problem, ok := errors.AsType[*protocol.Problem](err); ok {
		a.observeTime(problem.ServerTime)
		a.metrics.refused(problem.Code)
	}
}

// check asks whether the platform accepts key, and a body of that size.
func (a *api) check(ctx context.Context, key *rsa.PrivateKey, size int) (protocol.CheckResponse, error) {
	var reply protocol.CheckResponse
	body := append([]byte("{}"), bytes.Repeat([]byte(" "), max(size-2, 0))...)
	if err := a.post(ctx, key, link.Call{Path: protocol.PathCheck, Body: body, Reply: &reply}); err != nil {
		return reply, err
	}
	if reply.ClusterName != a.config.ClusterName {
		return reply, fmt.Errorf("%w: it does not name this cluster", link.ErrNotPlatform)
	}
	a.observeTime(reply.ServerTime)
	return reply, nil
}

// retryAfter is the wait that a refusal asks for, or 0.
func retryAfter(err error) time.Duration {
	if problem, ok := errors.AsType[*protocol.Problem](err); ok {
		return min(problem.RetryAfter, maxAskedWait)
	}
	return 0
}
