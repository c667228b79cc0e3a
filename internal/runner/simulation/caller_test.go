package simulation_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/operator"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/runner"
)

// order is one call of a client.
func (s *server) order(card string) {
	s.calls++
	switch {
	case s.inRequest:
		s.note("serves " + card)
		s.spawn(func() { s.serve(card) })
	case s.chance(2):
		s.note("starts " + card)
		s.spawn(func() {
			if s.job.Start(context.Background(), s.store, key, card) == nil {
				s.accepted[card] = true
			}
		})
	default:
		s.note("does " + card)
		s.spawn(func() { s.do(card) })
	}
}

func (s *server) do(card string) {
	result, err := s.job.Do(context.Background(), s.store, key, card)
	if s.dead.Load() {
		return
	}
	s.note(fmt.Sprint("Do returns ", err))
	switch {
	case err == nil:
		s.require(result == card, "a caller gets the result of other input")
		s.checkDone(card)
	case errors.Is(err, once.ErrAborted):
		s.checkAborted(card)
	case errors.Is(err, once.ErrInProgress):
		s.accepted[card] = true
	}
}

// serve does what a guard does with a request.
func (s *server) serve(card string) {
	work := record.NewWork(record.KindHTTP)
	work.ID, work.InSteps, work.Fingerprint, work.Seed = s.id, true, card, card
	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)
	begun, _, _ := runner.Of(s.store).Begin(ctx, &work)
	if begun == nil {
		return
	}
	begun.Bind(ctx, cancel)
	defer begun.Abandon()
	ctx, err := begun.Start()
	if err != nil {
		return
	}
	answer := record.VerdictInDoubt
	defer func() { s.checkAnswer(card, answer, begun.Finish(record.Ending{Verdict: answer})) }()
	answer = s.handle(ctx, card)
}

func (s *server) checkAnswer(card string, answer record.Verdict, err error) {
	if s.dead.Load() {
		return
	}
	s.note(fmt.Sprint("answers ", answer, " ", err))
	switch {
	case err != nil:
		s.reached["answers that were held back"]++
	case answer == record.VerdictDone:
		s.checkDone(card)
	case answer != record.VerdictInDoubt:
		s.refusals++
	}
}

// handle may refuse before it runs the job, or give any answer whatever the job has returned.
func (s *server) handle(ctx context.Context, card string) record.Verdict {
	if s.calls > 1 && s.chance(6) {
		return record.VerdictRejected
	}
	switch _, err := s.job.Run(ctx, card); {
	case s.chance(2):
		return []record.Verdict{record.VerdictInDoubt, record.VerdictDone, record.VerdictRejected, record.VerdictNotStarted}[s.random.IntN(4)]
	case err == nil:
		return record.VerdictDone
	case errors.Is(err, once.ErrAborted):
		return record.VerdictRejected
	}
	return record.VerdictInDoubt
}

// overrule is an operator's decision on the whole job.
func (s *server) overrule() {
	found := s.stored()
	ctx := operator.Expecting(context.Background(), s.id, found.Revision())
	switch n := s.random.IntN(4); {
	case n == 0 && found.HasOpenJob() && !s.inRequest:
		s.note("settles the job")
		s.settled = true
		card := s.card
		s.spawn(func() {
			if once.Settle(ctx, s.store, s.id, card) == nil {
				s.reached["settled jobs"]++
			}
		})
	case found.State == record.JobEnded && found.Job.Reusable && s.isQuiet():
		s.note("forgets the job")
		s.require(once.Forget(ctx, storeOn(s.memory), s.id) == nil, "an operator cannot forget an aborted job")
		s.card = ""
		clear(s.accepted)
		clear(s.aborted)
		s.reached["forgotten jobs"]++
	default:
		s.note("tries it now")
		s.spawn(func() { _ = operator.On(runner.Of(s.store)).TryNow(ctx, s.id) }) // it may be running, or have ended
	}
}

func (s *server) cancel() {
	s.note("cancels")
	s.spawn(func() {
		if s.heard(once.Cancel(context.Background(), s.store, s.id), (*server).cancel) == nil {
			s.reached["cancels"]++
		}
	})
}

// operate settles a step in doubt truthfully. As the manual asks, it forgets none that a paused server is at.
func (s *server) operate() {
	found := s.stored()
	ctx := operator.Expecting(context.Background(), s.id, found.Revision())
	if found.HasOpenJob() && found.Job.Rejected && found.WhyNotCancel() == nil {
		s.cancel()
	}
	for _, step := range found.Steps {
		receipt := found.Provider.StepKey(s.id, step)
		switch {
		case !found.Unfinished(), !found.NeedsOperator(step) && (!step.Rejected || !found.Job.Rejected):
			continue
		case s.bank.isOnItsWay(receipt):
			continue
		case s.bank.hasActed(receipt) && !step.Rejected && step.Undo == record.IsUndo:
			s.spawn(func() { _ = once.SettleStep(ctx, s.store, s.id, step.Name, true) })
		case s.bank.hasActed(receipt) && !step.Rejected:
			s.spawn(func() { _ = once.SettleStep(ctx, s.store, s.id, step.Name, receipt) })
		case s.inside[receipt] > 0:
			continue
		default:
			s.spent[receipt] = false
			s.spawn(func() { _ = once.ForgetStep(ctx, s.store, s.id, step.Name) })
		}
		s.note("settles " + step.Name)
		s.reached["decisions of an operator"]++
	}
}
