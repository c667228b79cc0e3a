package guard

import "sync"

// transaction is that of a guard with InTx, as the guards inside it see it. They keep their
// locks until it has ended, or the next holder would not see what this one has written.
type transaction struct {
	mu               sync.Mutex // a guard that awaits outer middleware may end on a timer's goroutine
	ended, committed bool
	waiting          []func(committed bool)
}

// AfterTransaction calls fn once the transaction of an outer guard has ended. Without one, it calls fn(true) at once.
func (r *Request) AfterTransaction(fn func(committed bool)) {
	tx := r.outerTx
	if tx == nil {
		fn(true)
		return
	}
	tx.mu.Lock()
	defer tx.mu.Unlock()
	if tx.ended {
		fn(tx.committed)
	} else {
		tx.waiting = append(tx.waiting, fn)
	}
}

// EndTransaction tells inner guards that this one's transaction has ended, if it had one.
func (r *Request) EndTransaction(committed bool) {
	tx := r.run.tx
	if tx == nil {
		return
	}
	tx.mu.Lock()
	defer tx.mu.Unlock()
	tx.ended, tx.committed = true, committed
	for _, fn := range tx.waiting {
		fn(committed)
	}
}
