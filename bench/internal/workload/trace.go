package workload

import (
	"bytes"
	"cmp"
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// MaxTokens is the most input, or output, that a row may have.
	MaxTokens = 2_000_000

	blockTokens = 512 // in one of Mooncake's hashed blocks
)

// Load reads a trace in Azure's format (CSV with the columns TIMESTAMP,
// ContextTokens and GeneratedTokens) or Mooncake's (JSON lines with timestamp in
// milliseconds, input_length, output_length and, optionally, hash_ids).
func Load(path string) (Workload, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return Workload{}, err
	}
	rows, err := parse(data)
	if err != nil {
		return Workload{}, fmt.Errorf("%s: %w", path, err)
	}
	name := strings.TrimSuffix(filepath.Base(path), filepath.Ext(path))
	return Workload{Name: unsafeInName.ReplaceAllString(name, "_"), Rows: rows}, nil
}

// A workload's name ends up in tables and in the names of files.
var unsafeInName = regexp.MustCompile(`[^\pL\pN._-]+`)

// A record is a row as a file has it.
type record struct {
	at            time.Time
	input, output int
	blocks        []int64
}

func (r record) check() error {
	if min(r.input, r.output) < 0 || max(r.input, r.output) > MaxTokens {
		return fmt.Errorf("token counts must be from 0 to %d, not %d and %d", MaxTokens, r.input, r.output)
	}
	return nil
}

func parse(data []byte) ([]Row, error) {
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, err
	}
	read := readAzure
	if bytes.HasPrefix(bytes.TrimSpace(data), []byte("{")) {
		read = readMooncake
	}
	records, err := read(data)
	if err != nil {
		return nil, err
	}
	if len(records) == 0 {
		return nil, errors.New("the trace has no requests")
	}
	return toRows(records), nil
}

func toRows(records []record) []Row {
	slices.SortStableFunc(records, func(a, b record) int { return a.at.Compare(b.at) })
	rows := make([]Row, len(records))
	seen := map[int64]bool{}
	for i, r := range records {
		rows[i] = Row{Gap: r.at.Sub(records[max(i-1, 0)].at), Input: r.input, Output: r.output}
		for _, block := range r.blocks {
			// A block's hash covers all that precedes it, so known ones form a prefix.
			if seen[block] {
				rows[i].Cached = min(rows[i].Cached+blockTokens, r.input)
			}
			seen[block] = true
		}
	}
	return rows
}

func readMooncake(data []byte) ([]record, error) {
	var records []record
	number := 0
	for line := range bytes.Lines(data) {
		number++
		if len(bytes.TrimSpace(line)) == 0 {
			continue
		}
		r, err := mooncakeRecord(line)
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", number, err)
		}
		records = append(records, r)
	}
	return records, nil
}

func mooncakeRecord(line []byte) (record, error) {
	var row struct {
		Timestamp *float64 `json:"timestamp"`
		Input     *int     `json:"input_length"`
		Output    *int     `json:"output_length"`
		Blocks    []int64  `json:"hash_ids"`
	}
	if err := json.Unmarshal(line, &row); err != nil {
		return record{}, fmt.Errorf("want one JSON object on each line: %w", err)
	}
	if row.Timestamp == nil || row.Input == nil || row.Output == nil {
		return record{}, errors.New("want the fields timestamp, input_length and output_length")
	}
	r := record{time.UnixMicro(int64(*row.Timestamp * 1000)), *row.Input, *row.Output, row.Blocks}
	return r, r.check()
}

func readAzure(data []byte) ([]record, error) {
	table := csv.NewReader(bytes.NewReader(data))
	table.FieldsPerRecord = -1
	table.TrimLeadingSpace = true
	var columns []int
	var records []record
	for {
		fields, err := table.Read()
		switch {
		case errors.Is(err, io.EOF):
			return records, nil
		case err != nil:
			return nil, err
		case strings.TrimSpace(strings.Join(fields, "")) == "": // a spreadsheet's empty row
		case columns == nil:
			columns, err = azureColumns(fields)
		default:
			var r record
			r, err = azureRecord(fields, columns)
			records = append(records, r)
		}
		if err != nil {
			line, _ := table.FieldPos(0)
			return nil, fmt.Errorf("line %d: %w", line, err)
		}
	}
}

func azureColumns(header []string) ([]int, error) {
	var columns []int
	for _, name := range []string{"TIMESTAMP", "ContextTokens", "GeneratedTokens"} {
		i := slices.IndexFunc(header, func(h string) bool { return strings.EqualFold(strings.TrimSpace(h), name) })
		if i < 0 {
			return nil, fmt.Errorf("no %s column in %.60q: want comma-separated TIMESTAMP, ContextTokens and GeneratedTokens, or JSON lines",
				name, strings.Join(header, ","))
		}
		columns = append(columns, i)
	}
	return columns, nil
}

func azureRecord(fields []string, columns []int) (record, error) {
	if want := slices.Max(columns) + 1; len(fields) < want {
		return record{}, fmt.Errorf("%d fields, want %d", len(fields), want)
	}
	field := func(i int) string { return strings.TrimSpace(fields[columns[i]]) }
	at, timeErr := parseTime(field(0))
	input, inputErr := parseCount(field(1))
	output, outputErr := parseCount(field(2))
	r := record{at: at, input: input, output: output}
	return r, cmp.Or(timeErr, inputErr, outputErr, r.check())
}

func parseTime(s string) (time.Time, error) {
	for _, layout := range []string{time.DateTime, time.DateTime + "Z07:00"} {
		if t, err := time.Parse(layout, strings.Replace(s, "T", " ", 1)); err == nil {
			return t, nil
		}
	}
	return time.Time{}, fmt.Errorf("%.40q is not a time like 2023-11-16 18:17:03.98", s)
}

func parseCount(s string) (int, error) {
	n, err := strconv.Atoi(strings.TrimSuffix(s, ".0"))
	if err != nil {
		return 0, fmt.Errorf("%.40q is not a whole number of tokens", s)
	}
	return n, nil
}
