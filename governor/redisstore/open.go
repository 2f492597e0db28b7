package redisstore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/pacer/pacer/governor/store"
)

const openTimeout = 5 * time.Second

// ErrURL is returned by [Open] for a URL that it cannot use. It does not repeat
// the URL, which may hold a password.
var ErrURL = errors.New("the Redis URL must look like redis://[[user]:password@]host[:port][/db], or rediss:// for TLS, with any of / ? # % in the password percent-encoded")

// Open connects to the server at a redis://, rediss:// or unix:// URL, and checks
// within five seconds that it can book. If the server is a node of a cluster, the
// Store uses the whole cluster. No error shows the password.
func Open(ctx context.Context, rawURL string) (*Store, error) {
	opts, err := parseURL(rawURL)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, openTimeout)
	defer cancel()

	node := redis.NewClient(opts)
	s := &Store{client: node}
	if err = node.Ping(ctx).Err(); err == nil {
		// A server that does not say is no cluster.
		if strings.Contains(node.Info(ctx, "cluster").Val(), "cluster_enabled:1") {
			s.client = redis.NewClusterClient(clusterOptions(opts))
			node.Close()
		}
		// A server may answer and still refuse scripts or writes.
		_, err = s.Book(ctx, store.Booking{Account: "check", Scope: "check", Process: "check"})
	}
	if err != nil {
		s.Close()
		if os.IsTimeout(err) || errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) {
			err = fmt.Errorf("%w; check the address, and that the URL has rediss:// if the server uses TLS and redis:// if not", err)
		}
		return nil, fmt.Errorf("cannot use Redis at %s: %w", opts.Addr, withoutPassword(err, opts.Password))
	}
	return s, nil
}

func parseURL(rawURL string) (*redis.Options, error) {
	rawURL = strings.TrimSpace(rawURL)
	u, err := url.Parse(rawURL)
	// An @ past the host means that part of a password has been taken for the host.
	if err != nil || u.Scheme != "unix" && (u.Hostname() == "" || strings.Contains(u.Path+u.RawQuery+u.Fragment, "@")) {
		return nil, ErrURL
	}
	opts, err := redis.ParseURL(rawURL)
	if err != nil {
		return nil, ErrURL
	}
	// The governor has its own share to fall back on, so a failure should be quick.
	opts.ContextTimeoutEnabled, opts.MaxRetries, opts.DialerRetries = true, -1, 1
	opts.DisableIdentity, opts.MaintNotificationsConfig = true, &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
	return opts, nil
}

func clusterOptions(node *redis.Options) *redis.ClusterOptions {
	opts := &redis.ClusterOptions{
		Addrs: []string{node.Addr}, Username: node.Username, Password: node.Password,
		ContextTimeoutEnabled: true, DialerRetries: node.DialerRetries,
		DisableIdentity: true, MaintNotificationsConfig: node.MaintNotificationsConfig,
	}
	if node.TLSConfig != nil {
		opts.TLSConfig = node.TLSConfig.Clone()
	}
	return opts
}

// withoutPassword hides a password that a server has echoed, as one that does not
// know the command AUTH does.
func withoutPassword(err error, password string) error {
	if password == "" || !strings.Contains(err.Error(), password) {
		return err
	}
	return errors.New(strings.ReplaceAll(err.Error(), password, "***"))
}
