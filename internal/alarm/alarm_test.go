package alarm_test

import (
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ginonce/ginonce/internal/alarm"
)

func TestEachAlarmRingsAtTheTimeItWasLastSetTo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var (
			clock alarm.Clock
			mu    sync.Mutex
		)
		random, start := rand.New(rand.NewPCG(1, 2)), time.Now()
		alarms, want, rang := make([]alarm.Alarm, 200), map[int]time.Duration{}, map[int]time.Duration{}
		for i := range alarms {
			alarms[i].Ringer = alarm.Func(func() {
				mu.Lock()
				defer mu.Unlock()
				rang[i] += time.Since(start)
			})
		}
		for range 1000 {
			i := random.IntN(len(alarms))
			if _, set := want[i]; random.IntN(4) == 0 {
				assert.Equal(t, set, clock.Cancel(&alarms[i]))
				delete(want, i)
				continue
			}
			want[i] = time.Duration(1+random.IntN(100)) * time.Second
			clock.Set(&alarms[i], start.Add(want[i]))
		}
		time.Sleep(time.Hour) // on the bubble's clock
		synctest.Wait()
		assert.Equal(t, want, rang)
	})
}
