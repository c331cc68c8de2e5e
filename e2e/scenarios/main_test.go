// Package scenarios tests the built programs against each other, on a real API
// server and real databases. Each file is one scenario.
package scenarios

import (
	"flag"
	"log"
	"testing"
)

func TestMain(m *testing.M) {
	// Scenarios mostly wait, so the default of one for each core is too few on a
	// small machine. A -parallel on the command line is parsed later, and wins.
	if err := flag.Set("test.parallel", "6"); err != nil {
		log.Fatal(err)
	}
	m.Run()
}
