package process

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"syscall"
	"time"
)

// Below the ephemeral range, so that no outgoing connection takes the port of
// a server that is being restarted.
const (
	firstPort = 20000
	portCount = 10000
)

// ReserveAddress returns a free loopback address. While this process lives, no
// other call on this machine returns the same one.
func ReserveAddress() (netip.AddrPort, error) {
	loopback := [4]byte{127, 0, 0, 1}
	// The reservation is a UDP socket of the same port, which is never closed.
	syscall.ForkLock.RLock()
	socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_DGRAM, 0)
	if err == nil {
		syscall.CloseOnExec(socket)
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return netip.AddrPort{}, fmt.Errorf("reserve a port: %w", err)
	}
	for range 200 {
		port := firstPort + rand.IntN(portCount)
		address := netip.AddrPortFrom(netip.AddrFrom4(loopback), uint16(port))
		if canListen(address) && syscall.Bind(socket, &syscall.SockaddrInet4{Addr: loopback, Port: port}) == nil {
			return address, nil
		}
	}
	return netip.AddrPort{}, errors.Join(errors.New("found no free port on 127.0.0.1"), syscall.Close(socket))
}

func canListen(address netip.AddrPort) bool {
	// A child that is forked meanwhile would hold the listener until its exec.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	if err != nil {
		return false
	}
	defer func() { _ = syscall.Close(socket) }()
	return syscall.Bind(socket, &syscall.SockaddrInet4{Addr: address.Addr().As4(), Port: int(address.Port())}) == nil
}

// Listens returns a check for [Process.Await] that holds once address accepts connections.
func Listens(address string) func(context.Context) error {
	return func(ctx context.Context) error {
		connection, err := new(net.Dialer).DialContext(ctx, "tcp", address)
		if err != nil {
			return err
		}
		return connection.Close()
	}
}

// AnswersOK returns a check for [Process.Await] that holds once a GET of url gives 200.
func AnswersOK(client *http.Client, url string) func(context.Context) error {
	return func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
		defer cancel()
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
		if err != nil {
			return err
		}
		reply, err := client.Do(request)
		if err != nil {
			return err
		}
		defer func() { _ = reply.Body.Close() }()
		if reply.StatusCode != http.StatusOK {
			return fmt.Errorf("GET %s: %s", url, reply.Status)
		}
		return nil
	}
}
