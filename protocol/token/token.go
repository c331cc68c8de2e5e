package token

import (
	"crypto/rand"
	"crypto/rsa"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/lestrrat-go/jwx/v2/jwa"
	"github.com/lestrrat-go/jwx/v2/jws"
	"github.com/lestrrat-go/jwx/v2/jwt"
)

const (
	// Audience is the only one accepted. A token may also have none.
	Audience = "appbahn-tunnel"
	// MaxLifetime bounds the time from iat to exp.
	MaxLifetime = 5 * time.Minute
	// MaxSkew is how far the two ends' clocks may differ.
	MaxSkew = time.Minute

	maxTokenBytes   = 8 << 10
	maxSubjectBytes = 256
)

// ErrSignature means that another key signed the token.
var ErrSignature = errors.New("the token's signature does not match the cluster's key")

// Claims is what a token says about its bearer.
type Claims struct {
	// ClusterName is the iss claim.
	ClusterName string
	// InstanceID is the sub claim, new for each operator process.
	InstanceID string
	IssuedAt   time.Time
	ExpiresAt  time.Time
}

// Mint signs a token with a fresh jti. That takes over a millisecond, so use
// a token until it is about to expire.
func Mint(key *rsa.PrivateKey, claims Claims) (string, error) {
	unsigned, err := jwt.NewBuilder().
		Issuer(claims.ClusterName).Subject(claims.InstanceID).Audience([]string{Audience}).
		JwtID(rand.Text()).IssuedAt(claims.IssuedAt).Expiration(claims.ExpiresAt).Build()
	if err != nil {
		return "", fmt.Errorf("build the token: %w", err)
	}
	unsigned.Options().Enable(jwt.FlattenAudience)
	signed, err := jwt.Sign(unsigned, jwt.WithKey(jwa.RS256, key))
	if err != nil {
		return "", fmt.Errorf("sign the token: %w", err)
	}
	return string(signed), nil
}

// Unverified is a well-formed token whose signature has not been checked. Its
// claims say whose key to check it with, and prove nothing before that.
type Unverified struct {
	Claims
	compact []byte
}

// Parse checks a token's form, algorithm, claims and times.
func Parse(compact string, now time.Time) (*Unverified, error) {
	if len(compact) > maxTokenBytes || strings.Count(compact, ".") != 2 || strings.HasPrefix(compact, "{") {
		return nil, errors.New("the token is not a JWT")
	}
	message, err := jws.Parse([]byte(compact), jws.WithCompact())
	if err != nil {
		return nil, errors.New("the token is not a JWT")
	}
	if algorithm := message.Signatures()[0].ProtectedHeaders().Algorithm(); algorithm != jwa.RS256 {
		return nil, fmt.Errorf("the token's algorithm is %.20q; only RS256 is accepted", algorithm.String())
	}
	parsed, err := jwt.ParseInsecure([]byte(compact))
	if err != nil {
		return nil, errors.New("the token's claims are malformed")
	}
	if err := checkClaims(parsed, now); err != nil {
		return nil, err
	}
	claims := Claims{
		ClusterName: parsed.Issuer(), InstanceID: parsed.Subject(),
		IssuedAt: parsed.IssuedAt(), ExpiresAt: parsed.Expiration(),
	}
	if err := claims.CheckTime(now); err != nil {
		return nil, err
	}
	return &Unverified{Claims: claims, compact: []byte(compact)}, nil
}

// checkClaims checks what must hold of any token, whoever signed it.
func checkClaims(parsed jwt.Token, now time.Time) error {
	switch audience := parsed.Audience(); {
	case parsed.Issuer() == "" || parsed.Subject() == "" || parsed.JwtID() == "",
		parsed.IssuedAt().IsZero() || parsed.Expiration().IsZero():
		return errors.New("the token needs the claims iss, sub, jti, iat and exp")
	case len(parsed.Subject()) > maxSubjectBytes:
		return fmt.Errorf("the token's sub is longer than %d bytes", maxSubjectBytes)
	case len(audience) > 0 && !slices.Contains(audience, Audience):
		return fmt.Errorf("the token's audience is not %s", Audience)
	case parsed.Expiration().Sub(parsed.IssuedAt()) > MaxLifetime:
		return fmt.Errorf("the token's lifetime is over %s", MaxLifetime)
	case parsed.NotBefore().After(now.Add(MaxSkew)):
		return errors.New("the token is not valid yet")
	}
	return nil
}

// CheckTime returns an error unless a token with these claims is valid now,
// give or take [MaxSkew].
func (c Claims) CheckTime(now time.Time) error {
	if late := now.Sub(c.ExpiresAt); late > MaxSkew {
		return fmt.Errorf("the token expired %s ago; check the operator's clock", late.Round(time.Second))
	}
	if early := c.IssuedAt.Sub(now); early > MaxSkew {
		return fmt.Errorf("the token was issued %s in the future; check the operator's clock", early.Round(time.Second))
	}
	return nil
}

// Verify returns [ErrSignature] unless key signed the token.
func (u *Unverified) Verify(key *rsa.PublicKey) error {
	if _, err := jws.Verify(u.compact, jws.WithKey(jwa.RS256, key), jws.WithCompact()); err != nil {
		return ErrSignature
	}
	return nil
}
