// Package overhead measures what the governor itself costs, beside baselines from
// the same run. It holds only benchmarks:
//
//	go test -bench . ./bench/overhead
//
// Each reports its ratio as a metric that begins with "x-". A ratio is left out if
// -bench excludes its baseline.
package overhead
