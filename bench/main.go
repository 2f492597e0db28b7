package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"

	"github.com/rs/zerolog"

	"github.com/pacer/pacer/bench/internal/report"
)

func main() {
	// Trials make much short-lived garbage and keep little.
	debug.SetGCPercent(400)
	if err := run(os.Args[1:], os.Stdout); err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(args []string, stdout io.Writer) (err error) {
	opts, err := parseOptions(args)
	if err != nil {
		return err
	}
	m, err := opts.matrix()
	if err != nil {
		return err
	}
	if opts.list {
		for _, s := range m.scenarios {
			fmt.Fprintln(stdout, s.Name)
		}
		return nil
	}
	if opts.out != "" {
		if err := os.MkdirAll(opts.out, 0o755); err != nil {
			return err
		}
	}
	for w, path := range map[*io.Writer]string{&m.timeline: opts.timeline, &m.log: opts.log} {
		if path == "" {
			continue
		}
		file, createErr := os.Create(path)
		if createErr != nil {
			return createErr
		}
		defer func() { err = cmp.Or(err, file.Close()) }()
		*w = zerolog.SyncWriter(file)
	}

	rows, err := m.run()
	if err != nil {
		return err
	}
	// The files go first, because writing to a closed pipe ends the process.
	if opts.out != "" {
		err = save(opts.out, rows)
	}
	return errors.Join(err, report.Text(stdout, rows))
}

func save(dir string, rows []report.Row) error {
	write := func(name string, format func(io.Writer, []report.Row) error, rows []report.Row) error {
		file, err := os.Create(filepath.Join(dir, name))
		if err != nil {
			return err
		}
		return errors.Join(format(file, rows), file.Close())
	}
	err := errors.Join(write("results.md", report.Markdown, rows), write("results.json", report.JSON, rows))
	for _, rivals := range report.Plottable(rows) {
		err = errors.Join(err, write(strings.ReplaceAll(rivals[0].Scenario, "/", "-")+".svg", report.Plot, rivals))
	}
	return err
}
