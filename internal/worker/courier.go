package worker

import (
	"errors"
	"sync"
	"time"

	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/runner"
	"github.com/ginonce/ginonce/internal/wait"
)

// maxDeliveries is how many run at once. They take no worker's place, so a start or a wake is seen however busy those are.
const maxDeliveries = 256

// courier takes the due messages of a worker's jobs, and has them delivered.
type courier struct {
	*worker
	lease   time.Duration // for which a message is put off when it is taken
	arrived chan struct{}

	places     chan struct{} // has one for each delivery under way
	delivering sync.Map      // by id, whether more has come since the delivery began
}

func newCourier(w *worker) *courier {
	c := &courier{worker: w, lease: record.LastBackOff, arrived: make(chan struct{}, 1), places: make(chan struct{}, maxDeliveries)}
	for _, job := range w.types {
		c.lease = min(c.lease, job.Work.Lease)
	}
	return c
}

// run returns once the worker is to stop.
func (c *courier) run() {
	poll := time.NewTicker(runner.PollInterval)
	defer poll.Stop()
	for c.stop.Err() == nil {
		taken, _ := c.TakeMessages(c.jobs, c.names, maxDeliveries, c.lease) // the store logs its outages
		for _, m := range taken {
			c.send(m)
		}
		if len(taken) > 0 { // there may be more, and many messages of one job count as one here
			c.pause(gatherTime * time.Duration(maxDeliveries-min(len(taken), maxDeliveries)) / maxDeliveries)
			continue
		}
		select {
		case <-c.stop.Done():
		case <-poll.C:
		case <-c.arrived:
		}
	}
}

// send waits for a free place, unless the job has a delivery under way. That one then goes round again.
func (c *courier) send(m record.Message) {
	if _, underWay := c.delivering.Swap(m.ID, true); underWay {
		return
	}
	c.places <- struct{}{}
	c.running.Go(func() {
		defer func() { <-c.places }()
		for again := true; again; again = !c.delivering.CompareAndDelete(m.ID, false) {
			c.delivering.Store(m.ID, false)
			if _, err := c.Deliver(c.jobs, m.ID); errors.Is(err, record.ErrCorrupt) { // after any error they are due within the lease
				c.reportUnreadable(m.ID, m.Name, err)
			}
		}
	})
}

// MessageIsDue implements inbox.Listener.
func (w *worker) MessageIsDue(name string) {
	if w.types[name] != nil {
		wait.Signal(w.courier.arrived)
	}
}
