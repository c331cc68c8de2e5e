// Command ca-roots prints Mozilla's root certificates as PEM, for the images.
// They come from a pinned module and not from the machine that builds, whose
// store may hold CAs that nobody else should trust.
package main

import (
	"encoding/pem"
	"fmt"
	"io"
	"os"

	"golang.org/x/crypto/x509roots/fallback/bundle"
)

func main() {
	if err := writeRoots(os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "ca-roots:", err)
		os.Exit(1)
	}
}

func writeRoots(w io.Writer) error {
	for root := range bundle.Roots() {
		// PEM cannot say that a root is trusted only up to a date.
		if root.Constraint != nil {
			continue
		}
		if err := pem.Encode(w, &pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate}); err != nil {
			return fmt.Errorf("write a certificate: %w", err)
		}
	}
	return nil
}
