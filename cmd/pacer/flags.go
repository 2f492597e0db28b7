package main

import (
	"fmt"
	"time"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"

	"github.com/pacer/pacer/governor"
)

// governorFlags are the flags of every command that runs a governor.
type governorFlags struct {
	declared governor.Limits
	reserve  float64
	redisURL string
	logLevel string
}

func (f *governorFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.IntVar(&f.declared.RPM, "rpm", 0, "keep to this many requests a minute")
	flags.IntVar(&f.declared.InputTPM, "input-tpm", 0, "keep to this many input tokens a minute")
	flags.IntVar(&f.declared.OutputTPM, "output-tpm", 0, "keep to this many output tokens a minute")
	flags.IntVar(&f.declared.TPM, "tpm", 0, "keep to this many input and output tokens a minute")
	flags.Float64Var(&f.reserve, "reserve", 0, "share of every reported limit to leave to others on the key, such as 0.3")
	flags.StringVar(&f.redisURL, "redis", "", "share limits and pauses with other processes through Redis at this `URL`, such as redis://host:6379 (default $"+redisVariable+")")
	flags.StringVar(&f.logLevel, "log-level", "warn", "log events from this level up: debug, info, warn, error or disabled")
}

// config turns the flags into a Config. Call release when its governor is done.
func (f *governorFlags) config(cmd *cobra.Command) (cfg governor.Config, release func(), err error) {
	level, err := zerolog.ParseLevel(f.logLevel)
	if err != nil {
		return cfg, nil, exitError{exitUsage, fmt.Errorf("--log-level %q is not debug, info, warn, error or disabled", f.logLevel)}
	}
	if d := f.declared; min(d.RPM, d.InputTPM, d.OutputTPM, d.TPM) < 0 {
		return cfg, nil, exitError{exitUsage, fmt.Errorf("--rpm, --input-tpm, --output-tpm and --tpm must not be negative")}
	}
	if !(f.reserve >= 0 && f.reserve < 1) {
		return cfg, nil, exitError{exitUsage, fmt.Errorf("--reserve %v must be from 0 to below 1; 0.3 leaves 30%%", f.reserve)}
	}
	console := zerolog.ConsoleWriter{Out: zerolog.SyncWriter(cmd.ErrOrStderr()), NoColor: true, TimeFormat: time.TimeOnly}
	cfg = governor.Config{
		Limits:  f.declared,
		Reserve: f.reserve,
		Logger:  zerolog.New(console).Level(level).With().Timestamp().Logger(),
	}
	release, err = f.share(cmd, &cfg)
	return cfg, release, err
}
