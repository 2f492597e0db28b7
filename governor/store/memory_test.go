package store_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/pacer/pacer/governor/store"
	"github.com/pacer/pacer/governor/store/storetest"
)

func TestMemoryConforms(t *testing.T) {
	storetest.Run(t, func(t *testing.T, run func(*testing.T, storetest.Subject)) {
		synctest.Test(t, func(t *testing.T) {
			run(t, storetest.Subject{Store: new(store.Memory), Advance: time.Sleep})
		})
	})
}
