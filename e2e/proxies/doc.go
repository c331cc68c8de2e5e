// Package proxies tests the built programs through real proxies, each with no
// settings but an address, a certificate and a backend. Run it with
// `make test-proxies`.
package proxies
