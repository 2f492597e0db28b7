// Package redistest starts Redis servers on loopback for tests.
package redistest

import (
	"net"
	"os/exec"
	"strconv"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
)

// Server is an empty Redis that is stopped when its test ends.
type Server struct {
	Addr string

	t     testing.TB
	start func() (kill func())
	kill  func()
}

// Start starts redis-server if it is on PATH, and otherwise miniredis.
func Start(t testing.TB) *Server {
	if _, err := exec.LookPath("redis-server"); err == nil {
		return StartReal(t)
	}
	t.Log("redis-server is not installed; using miniredis")
	addr := "127.0.0.1:" + freePort(t)
	return newServer(t, addr, func() func() {
		mini := miniredis.NewMiniRedis()
		if err := mini.StartAddr(addr); err != nil {
			t.Fatal(err)
		}
		return mini.Close
	})
}

// StartReal starts redis-server with further arguments, or skips the test.
func StartReal(t testing.TB, args ...string) *Server {
	if _, err := exec.LookPath("redis-server"); err != nil {
		t.Skip("redis-server is not installed")
	}
	port := freePort(t)
	args = append([]string{"--bind", "127.0.0.1", "--port", port, "--save", "", "--dir", t.TempDir()}, args...)
	return newServer(t, "127.0.0.1:"+port, func() func() {
		cmd := exec.Command("redis-server", args...)
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		return func() {
			_ = cmd.Process.Kill()
			_ = cmd.Wait()
		}
	})
}

// StartNode starts redis-server as a cluster's node that has yet to get any slots.
func StartNode(t testing.TB) (s *Server, busPort string) {
	busPort = freePort(t)
	return StartReal(t, "--cluster-enabled", "yes", "--cluster-port", busPort), busPort
}

func newServer(t testing.TB, addr string, start func() func()) *Server {
	s := &Server{Addr: addr, t: t, start: start}
	t.Cleanup(s.Kill)
	s.Restart()
	return s
}

// URL returns the server's URL.
func (s *Server) URL() string { return "redis://" + s.Addr }

// Kill ends the server at once.
func (s *Server) Kill() {
	if s.kill != nil {
		s.kill()
		s.kill = nil
	}
}

// Restart kills the server if it runs, and starts an empty one at the same address.
func (s *Server) Restart() {
	s.Kill()
	s.kill = s.start()
	for deadline := time.Now().Add(10 * time.Second); ; time.Sleep(5 * time.Millisecond) {
		conn, err := net.Dial("tcp", s.Addr)
		if err == nil {
			conn.Close()
			return
		}
		if time.Now().After(deadline) {
			s.t.Fatalf("Redis did not start: %v", err)
		}
	}
}

func freePort(t testing.TB) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	return strconv.Itoa(l.Addr().(*net.TCPAddr).Port)
}
