package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/redis/go-redis/v9"
	"github.com/rs/zerolog"
	"github.com/spf13/cobra"

	"github.com/pacer/pacer/governor"
	"github.com/pacer/pacer/governor/redisstore"
)

// redisVariable keeps a password off the command line. It is not the flag's
// default value, which --help would print.
const redisVariable = "PACER_REDIS_URL"

// share gives cfg the Redis that the flag or the environment names, if either does.
// Call release when its governor is done.
func (f *governorFlags) share(cmd *cobra.Command, cfg *governor.Config) (release func(), err error) {
	source, url := "--redis", f.redisURL
	if !cmd.Flags().Changed("redis") {
		if source, url = redisVariable, os.Getenv(redisVariable); url == "" {
			return func() {}, nil
		}
	}
	redis.SetLogger(redisLog{cfg.Logger})
	shared, err := redisstore.Open(cmd.Context(), url)
	if err != nil {
		if err = fmt.Errorf("%s: %w", source, err); errors.Is(err, redisstore.ErrURL) {
			return nil, exitError{exitUsage, err}
		}
		return nil, err
	}
	cfg.Store = shared
	return func() { shared.Close() }, nil
}

// redisLog takes go-redis's own log, which repeats itself throughout an outage.
type redisLog struct{ logger zerolog.Logger }

func (l redisLog) Printf(_ context.Context, format string, args ...any) {
	l.logger.Debug().Msgf(format, args...)
}
