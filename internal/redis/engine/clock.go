package engine

import "time"

var epoch = time.Now()

// Now is time.Now for measuring. It reads only the monotonic clock, at half the cost.
func Now() time.Time { return epoch.Add(time.Since(epoch)) }
