package inbox

import "slices"

// Listener is a worker of this process. Telling it of a write spares the wait for its next poll. No method may block.
type Listener interface {
	Names() []string // of its jobs
	JobIsDue(name string)
	MessageIsDue(name string)
}

// Listen adds a listener, until stop is called.
func (d *Deliverer) Listen(l Listener) (stop func()) {
	d.listeners.Store(l, nil)
	return func() { d.listeners.Delete(l) }
}

// Announce tells the listeners that a job of the name is due.
func (d *Deliverer) Announce(name string) { d.tell(name, Listener.JobIsDue) }

func (d *Deliverer) tell(name string, news func(Listener, string)) {
	for l := range d.listeners.Range {
		news(l.(Listener), name)
	}
}

// WorkedHere returns the names of the jobs that workers of this process run.
func (d *Deliverer) WorkedHere() (names []string) {
	for l := range d.listeners.Range {
		names = slices.Concat(names, l.(Listener).Names())
	}
	return names
}
