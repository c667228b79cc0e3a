package client

import (
	"context"
	"math/rand/v2"
	"net/http"
	"strconv"
	"time"
)

const (
	firstBackOff = 100 * time.Millisecond
	maxBackOff   = 5 * time.Second
)

// backOff doubles with each try. Half of it is random, so that clients that failed together do not return together.
func backOff(tries int) time.Duration {
	most := min(firstBackOff<<min(tries-1, 10), maxBackOff)
	return most - rand.N(most/2)
}

// retryAfter returns how long an answer asks its client to stay away, up to maxTime.
func retryAfter(response *http.Response) time.Duration {
	if response == nil {
		return 0
	}
	value := response.Header.Get("Retry-After")
	if date, err := http.ParseTime(value); err == nil {
		return min(max(time.Until(date), 0), maxTime)
	}
	seconds, _ := strconv.ParseUint(value, 10, 32) // zero if malformed, and the largest if too large
	return min(time.Duration(seconds)*time.Second, maxTime)
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return context.Cause(ctx)
}
