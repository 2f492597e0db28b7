// Command pacer runs LLM API traffic at the full rate limit without 429s.
package main

import (
	"errors"
	"fmt"
	"os"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// version is set by the release build. Other builds report their module version.
var version string

const exitUsage = 2

// exitError ends the program with a particular code. A nil err prints nothing.
type exitError struct {
	code int
	err  error
}

func (e exitError) Error() string {
	if e.err == nil {
		return ""
	}
	return e.err.Error()
}

func (e exitError) Unwrap() error { return e.err }

func main() {
	err := newRootCommand().Execute()
	if err == nil {
		return
	}
	exit := exitError{code: 1, err: err}
	errors.As(err, &exit)
	if exit.err != nil {
		fmt.Fprintln(os.Stderr, "pacer:", err)
	}
	os.Exit(exit.code)
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "pacer",
		Short:         "Call LLM APIs at the full rate limit, without 429s",
		Version:       buildVersion(),
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return exitError{exitUsage, fmt.Errorf("%w; see '%s --help'", err, cmd.CommandPath())}
	})
	root.AddCommand(newDemoCommand())
	root.AddCommand(newRunCommand())
	root.AddCommand(newProxyCommand(), newExecCommand())
	return root
}

func buildVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" {
		return info.Main.Version
	}
	return version
}
