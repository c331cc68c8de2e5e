package serve

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"net/url"

	"github.com/appbahn/tunnel/platform/internal/apitoken"
	"github.com/appbahn/tunnel/platform/internal/kube"
)

// InitSecrets makes the Secrets of an install that are missing, and keeps those
// that exist. It needs only the right to create.
func InitSecrets(ctx context.Context, out io.Writer, namespace, databaseHost string) error {
	secrets, err := kube.NewSecrets(namespace)
	if err != nil {
		return err
	}
	create := func(name string, data map[string][]byte) error {
		created, err := secrets.Create(ctx, name, data)
		if err != nil {
			return fmt.Errorf("create Secret %s/%s: %w", namespace, name, err)
		}
		outcome := "kept"
		if created {
			outcome = "created"
		}
		_, err = fmt.Fprintf(out, "Secret %s/%s %s\n", namespace, name, outcome)
		return err
	}
	if err := create("appbahn-admin-token", map[string][]byte{"token": []byte(apitoken.New("admin"))}); err != nil || databaseHost == "" {
		return err
	}
	if _, _, err := net.SplitHostPort(databaseHost); err != nil {
		databaseHost = net.JoinHostPort(databaseHost, "5432")
	}
	password := rand.Text()
	database := url.URL{Scheme: "postgres", User: url.UserPassword("appbahn", password), Host: databaseHost, Path: "/appbahn"}
	return create("appbahn-database", map[string][]byte{"password": []byte(password), "url": []byte(database.String())})
}
