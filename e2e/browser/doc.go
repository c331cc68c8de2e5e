// Package browser tests the console in headless Chromium, against the built
// platform. Its tests carry the build tag browser: run `make test-browser`.
package browser
