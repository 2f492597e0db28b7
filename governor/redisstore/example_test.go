package redisstore_test

import (
	"context"
	"log"
	"net/http"
	"os"

	"github.com/pacer/pacer/governor"
	"github.com/pacer/pacer/governor/redisstore"
)

// All processes that use this Redis and one API key send 5,000 calls a minute between them.
func ExampleOpen() {
	shared, err := redisstore.Open(context.Background(), os.Getenv("PACER_REDIS_URL"))
	if err != nil {
		log.Fatal(err)
	}
	defer shared.Close()

	gov, err := governor.New(governor.Config{Store: shared, Limits: governor.Limits{RPM: 5000}})
	if err != nil {
		log.Fatal(err)
	}
	http.DefaultClient.Transport = gov.Transport(http.DefaultTransport)
}
