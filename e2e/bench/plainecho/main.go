// Command plainecho is the SSE handler that one would write first: no token, no
// database, and a loop in the handler. It is a program of its own so that its
// memory holds nothing of the benchmark's.
package main

import (
	"flag"
	"fmt"
	"log"
	"net/http"
	"time"

	"github.com/labstack/echo/v4"
)

func main() {
	address := flag.String("listen", "", "address to listen on")
	certFile := flag.String("cert", "", "TLS certificate file")
	keyFile := flag.String("key", "", "TLS key file")
	flag.Parse()
	e := echo.New()
	e.GET("/*", stream)
	log.Fatal(e.StartTLS(*address, *certFile, *keyFile))
}

func stream(c echo.Context) error {
	c.Response().Header().Set(echo.HeaderContentType, "text/event-stream")
	c.Response().WriteHeader(http.StatusOK)
	ticker := time.NewTicker(15 * time.Second)
	defer ticker.Stop()
	for {
		if _, err := fmt.Fprint(c.Response(), "event: keepalive\ndata: {}\n\n"); err != nil {
			return err
		}
		c.Response().Flush()
		select {
		case <-ticker.C:
		case <-c.Request().Context().Done():
			return nil
		}
	}
}
