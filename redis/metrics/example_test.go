package metrics_test

import (
	"context"
	"fmt"
	"log"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/redis"
	"github.com/ginonce/ginonce/redis/embedded"
	"github.com/ginonce/ginonce/redis/metrics"
)

func Example() {
	collector, registry := metrics.New(), prometheus.NewRegistry()
	registry.MustRegister(collector)
	server, err := embedded.Start(redis.WithObserver(collector.Observe))
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = server.Close() }()

	for range 3 {
		_, _ = once.Do(context.Background(), server.Store(), "invoice:7",
			func(context.Context) (string, error) { return "sent", nil }, once.WithLabel("invoice"))
	}
	families, _ := registry.Gather()
	for _, family := range families {
		if family.GetName() == "ginonce_outcomes_total" {
			for _, series := range family.GetMetric() {
				fmt.Println(series.GetLabel()[2].GetValue(), series.GetCounter().GetValue())
			}
		}
	}
	// Output:
	// ran 1
	// replayed 2
}
