// Package redisbench measures admissions a second through one redis-server on
// loopback, beside go-redis/redis_rate. No limit is ever reached.
//
//	go test ./bench/redisbench -bench . -count 5
package redisbench
