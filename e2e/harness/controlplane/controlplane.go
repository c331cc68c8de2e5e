// Package controlplane runs a real kube-apiserver and etcd on loopback. There
// are no nodes and no controller manager: pods never run, nothing is garbage
// collected, and a deleted namespace stays Terminating.
package controlplane

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/appbahn/tunnel/e2e/harness/process"
)

const startTimeout = 3 * time.Minute

// ControlPlane is a running API server.
type ControlPlane struct {
	// Config and the file at Kubeconfig are those of a cluster administrator.
	Config     *rest.Config
	Kubeconfig string

	dir           string
	environment   *envtest.Environment
	cancelCleanup func()
	// issuing guards envtest's certificate authority.
	issuing sync.Mutex
}

// controller-runtime complains without a logger, and setting one is not safe to do twice at once.
var silenceLibraries = sync.OnceFunc(func() { ctrllog.SetLogger(logr.Discard()) })

// Start runs the programs in the assets folder, and installs the CRDs in crdPaths.
func Start(assets string, crdPaths ...string) (_ *ControlPlane, err error) {
	silenceLibraries()
	dir, err := os.MkdirTemp("", "appbahn-kube-")
	if err != nil {
		return nil, err
	}
	cancelCleanup, err := process.AtExit(`kill -s KILL $(cat "$1"/*.pid); sleep 1; rm -rf "$1"`, dir)
	if err != nil {
		return nil, err
	}
	c := &ControlPlane{Kubeconfig: filepath.Join(dir, "kubeconfig"), dir: dir, cancelCleanup: cancelCleanup}
	defer func() {
		if err != nil {
			log, _ := os.ReadFile(filepath.Join(dir, "kube-apiserver.log"))
			err = errors.Join(fmt.Errorf("start the control plane: %w\n%s", err, process.Tail(string(log), 20)), c.Stop())
		}
	}()
	if err := c.configure(assets, crdPaths); err != nil {
		return nil, err
	}
	if c.Config, err = c.environment.Start(); err != nil {
		return nil, err
	}
	return c, os.WriteFile(c.Kubeconfig, c.environment.KubeConfig, 0o600)
}

func (c *ControlPlane) configure(assets string, crdPaths []string) error {
	etcdAddress, etcdErr := process.ReserveAddress()
	apiAddress, apiErr := process.ReserveAddress()
	etcd := &envtest.Etcd{
		Path: filepath.Join(c.dir, "etcd"), DataDir: filepath.Join(c.dir, "data"),
		URL: &url.URL{Scheme: "http", Host: etcdAddress.String()},
	}
	apiServer := &envtest.APIServer{Path: filepath.Join(c.dir, "kube-apiserver"), CertDir: c.dir}
	apiServer.Address, apiServer.Port = apiAddress.Addr().String(), strconv.Itoa(int(apiAddress.Port()))
	apiServer.Configure().
		Set("service-cluster-ip-range", "10.0.0.0/16").
		// Without an address of its own it needs a default route.
		Set("advertise-address", apiServer.Address).Set("endpoint-reconciler-type", "none")
	c.environment = &envtest.Environment{
		ControlPlane:             envtest.ControlPlane{APIServer: apiServer, Etcd: etcd},
		ControlPlaneStartTimeout: startTimeout,
		CRDInstallOptions:        envtest.CRDInstallOptions{Paths: crdPaths, MaxTime: startTimeout},
		ErrorIfCRDPathMissing:    true,
		// Whatever USE_EXISTING_CLUSTER says: that would be the user's own cluster.
		UseExistingCluster: new(false),
	}
	return errors.Join(etcdErr, apiErr, writeLauncher(etcd.Path, assets), writeLauncher(apiServer.Path, assets))
}

// writeLauncher writes a script that records its process id and then runs the
// program, since envtest does not expose the id.
func writeLauncher(path, assets string) error {
	program := "'" + strings.ReplaceAll(filepath.Join(assets, filepath.Base(path)), "'", `'\''`) + "'"
	script := fmt.Sprintf(`#!/bin/sh
[ "$1" = --help ] && exec %[1]s "$@"
echo $$ >"$0.pid"
exec %[1]s "$@" >"$0.log" 2>&1
`, program)
	// A child that is forked while the file is open would make it "text file busy".
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	return os.WriteFile(path, []byte(script), 0o700)
}

// AddUser returns the client configuration and the kubeconfig file of a user
// who has no rights yet.
func (c *ControlPlane) AddUser(name string, groups ...string) (*rest.Config, string, error) {
	c.issuing.Lock()
	defer c.issuing.Unlock()
	user, err := c.environment.AddUser(envtest.User{Name: name, Groups: groups}, &rest.Config{QPS: -1})
	if err != nil {
		return nil, "", fmt.Errorf("add the user %s: %w", name, err)
	}
	kubeconfig, err := user.KubeConfig()
	if err != nil {
		return nil, "", err
	}
	path, err := c.saveKubeconfig(kubeconfig)
	return user.Config(), path, err
}

func (c *ControlPlane) saveKubeconfig(kubeconfig []byte) (path string, err error) {
	file, err := os.CreateTemp(c.dir, "kubeconfig-")
	if err != nil {
		return "", err
	}
	_, err = file.Write(kubeconfig)
	return file.Name(), errors.Join(err, file.Close())
}

// Stop ends both programs and removes their data.
func (c *ControlPlane) Stop() error {
	defer c.cancelCleanup()
	// On SIGTERM the API server would wait a minute for open watches.
	if text, err := os.ReadFile(filepath.Join(c.dir, "kube-apiserver.pid")); err == nil && c.Config != nil {
		if pid, err := strconv.Atoi(strings.TrimSpace(string(text))); err == nil {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
	}
	// The first call can fail on signalling the process that has just died.
	err := c.environment.Stop()
	if err != nil {
		err = c.environment.Stop()
	}
	return errors.Join(err, os.RemoveAll(c.dir))
}
