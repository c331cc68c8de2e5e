package main

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestRootsHoldLetsEncrypt(t *testing.T) {
	var out bytes.Buffer
	require.NoError(t, writeRoots(&out))

	var names []string
	for block, rest := pem.Decode(out.Bytes()); block != nil; block, rest = pem.Decode(rest) {
		root, err := x509.ParseCertificate(block.Bytes)
		require.NoError(t, err)
		names = append(names, root.Subject.CommonName)
	}
	require.Contains(t, names, "ISRG Root X1")
}
