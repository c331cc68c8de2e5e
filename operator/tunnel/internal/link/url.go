package link

import (
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"strings"

	"github.com/appbahn/tunnel/protocol"
)

// parseBaseURL never repeats the text in an error, as it may hold a password.
func parseBaseURL(text string, allowHTTP bool) (*url.URL, error) {
	text = strings.TrimSpace(text)
	if text == "" {
		return nil, errors.New("the platform's URL is not set: set Config.PlatformURL")
	}
	base, err := url.Parse(text)
	switch {
	case err != nil, base.Scheme != "http" && base.Scheme != "https", base.Hostname() == "":
		return nil, errors.New("Config.PlatformURL must look like https://host[:port][/prefix]")
	case base.User != nil || base.RawQuery != "" || base.Fragment != "":
		return nil, errors.New("Config.PlatformURL cannot have a user, a query or a fragment")
	case base.Scheme == "http" && !allowHTTP && !isLocal(base.Hostname()):
		return nil, fmt.Errorf("http:// would send tokens and Secrets to %s in the clear: use https://, or set Config.AllowHTTP=true", base.Hostname())
	}
	return base, nil
}

// apiRoot also accepts a base URL that was pasted with the API's path.
func apiRoot(base *url.URL) string {
	root := strings.TrimRight(base.String(), "/?#")
	return strings.TrimSuffix(root, protocol.BasePath) + protocol.BasePath
}

func isLocal(host string) bool {
	if address, err := netip.ParseAddr(host); err == nil {
		return address.IsLoopback()
	}
	host = strings.TrimSuffix(strings.ToLower(host), ".")
	return host == "localhost" || strings.HasSuffix(host, ".svc") || strings.HasSuffix(host, ".svc.cluster.local")
}
