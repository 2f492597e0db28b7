package governorprom_test

import (
	"context"
	"fmt"
	"log"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/pacer/pacer/governor"
	"github.com/pacer/pacer/governor/governorprom"
)

func ExampleNew() {
	gov, collector, err := governorprom.New(governor.Config{})
	if err != nil {
		log.Fatal(err)
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector)

	permit, err := gov.Acquire(context.Background(), governor.Scope{Host: "speech.example.com"}, governor.Cost{})
	if err != nil {
		log.Fatal(err)
	}
	defer permit.Settle(governor.Cost{})

	families, err := registry.Gather()
	if err != nil {
		log.Fatal(err)
	}
	for _, family := range families {
		if family.GetName() == "pacer_in_flight_calls" {
			fmt.Println(family.GetName(), family.GetMetric()[0].GetGauge().GetValue())
		}
	}
	// Output: pacer_in_flight_calls 1
}
