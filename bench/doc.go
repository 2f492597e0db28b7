// Command bench measures the governor and five peers against many kinds of limiter.
//
//	go run ./bench                                  # every simulated scenario, five seeds
//	go run ./bench -out results -live               # with real limiters; writes Markdown, JSON and SVG
//	go run ./bench -run ^window/ -clients pacer -seeds 1
//	go run ./bench -run ^bucket/ -trace code.csv -trace conversation.jsonl
//	go run ./bench -run cerebras -clients pacer -seeds 1 -timeline calls.tsv -log governor.log
//
// # Method
//
// A job is about twenty minutes' quota, sent by 256 workers, to a host that the
// governor has never heard of. It runs in virtual time against the fake provider,
// with at least 40 ms of network round trip. Rows come from trace files, or else
// from a generator that imitates three public traces. The seed picks the first row,
// each prompt's bytes per token, the network's delays and the clock's phase. The
// order in which goroutines wake is not seeded, so two runs differ slightly.
//
// Speed is the time that an ideal client needs, divided by the client's and capped
// at 100%, times the share of calls delivered. The ideal client knows the server's
// exact state and pays each call's whole true cost at admission, so it is never
// refused and never in debt. 429s per 100 counts every attempt, and GitHub's 403s.
// Lost calls are those that failed in the end, or were unfinished at five times the
// job's length (one and a half, in real time). A call larger than a whole limit is
// counted apart, and is allowed one refusal. A wait runs from the making of a call
// to the sending of its last attempt. A target is met if every seed meets it.
//
// In a recovery scenario the server is bad for an hour, and workers make failed
// calls again. Recovery is the time from the end of that hour to the start of the
// first minute at 95% of the limit; speed, 429s and lost calls are those of the
// sixth to tenth minutes. A fleet's processes draw on one list of calls, and its
// fairness is Jain's index of the quota that each got while all of them had work.
//
// # Peers
//
// Each is allowed five retries, like the governor. Unless -clients names them, they
// run only a selection of the scenarios.
//
//   - openai-go: the official SDK's retry loop.
//   - retryablehttp: hashicorp/go-retryablehttp, which also retries for the next three.
//   - rate-by-hand: an x/time/rate limiter for each true limit, hidden ones included,
//     divided among the processes. It counts input exactly, holds the mean output and
//     settles it afterwards. It follows a bucket at its full rate with 90% of its
//     size (at 95% if it allows no burst), and a window at 98% of its rate. It is not
//     told when the rules change.
//   - sleep-to-reset: pauses until the reset when a tenth or less remains, and for
//     any Retry-After.
//   - aws-adaptive: the AWS SDK's adaptive rate limiter, without its retry quota.
//
// # Real limiters
//
// With -live, express-rate-limit and nginx's limit_req are started on loopback and
// measured in real time, all at once, which takes up to three minutes. They need
// nginx, node, and "npm install" in bench/express.
//
// The cost of the governor itself is measured by "go test -bench . ./bench/overhead".
package main
