package engine

import (
	"context"
	"fmt"
	"time"

	"github.com/ginonce/ginonce/internal/outage"
)

// drainPending gives the outstanding writes one timeout, and the sweeps one last pass.
func (s *Store) drainPending() error {
	ctx, cancel := context.WithTimeout(context.Background(), s.config.Timeout)
	defer cancel()
	settled, sweeps := s.pending.beginDrain()
	s.DoAll(ctx, sweeps)
	select {
	case <-settled:
	case <-ctx.Done():
	}
	lost, unfinished := s.pending.close()
	for _, w := range lost {
		s.conclude(w, Reply{}, outage.ErrClosed)
	}
	if unfinished > 0 {
		return fmt.Errorf("%w: %d pending write(s) could not be finished", outage.ErrUnavailable, unfinished)
	}
	return nil
}

func (p *pendingWrites) beginDrain() (settled chan struct{}, sweeps []Call) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, writes := range p.byKey {
		for _, w := range writes {
			if !w.outstanding {
				sweeps = append(sweeps, w.Call)
			} else if p.retries.Cancel(&w.alarm) {
				p.retries.Set(&w.alarm, time.Now())
			}
		}
	}
	settled = make(chan struct{})
	if p.outstanding == 0 {
		close(settled)
	} else {
		p.settled = settled
	}
	return settled, sweeps
}

func (p *pendingWrites) close() (lost []*write, unfinished int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, writes := range p.byKey {
		for _, w := range writes {
			p.retries.Cancel(&w.alarm)
			if w.outstanding {
				lost = append(lost, w)
			}
		}
	}
	p.closed, p.byKey = true, nil
	return lost, p.outstanding
}
