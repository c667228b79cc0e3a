package records_test

import (
	"testing"

	"github.com/ginonce/ginonce/internal/runner"
	"github.com/ginonce/ginonce/internal/testing/recordtest"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/redis"
)

func TestMain(m *testing.M) { testkit.Main(m) }

func TestConformance(t *testing.T) {
	for name, url := range map[string]func(*testing.T) string{
		"embedded": func(t *testing.T) string { return testkit.Embedded(t).URL },
		"single":   func(t *testing.T) string { return redistest.Start(t).URL() },
		"Sentinel": func(t *testing.T) string { return redistest.StartSentinel(t).URL() },
		"Cluster":  func(t *testing.T) string { return redistest.StartCluster(t, false).URL() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			recordtest.Run(t, runner.Of(testkit.Open(t, url(t), redis.WithPrefix("shop[1]:"))).Backend)
		})
	}
}

func TestConformanceUnderASecret(t *testing.T) {
	t.Parallel()
	recordtest.Run(t, runner.Of(testkit.Real(t, redis.WithSecret(make([]byte, 32))).Records).Backend)
}
