package simulation_test

import (
	"encoding/json"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var mutate = flag.Bool("mutate", false, "take each main rule out, and see that the schedules then fail")

// mutation takes a rule out of a file. The schedules must then fail with a text that matches fails.
type mutation struct{ file, with, without, fails string }

var stepRules = map[string]mutation{
	"a start is stored first":             {"stepattempt.go", "err := s.save(&begun)", "var err error", "starts twice|happens twice|taken over|not cancelled"},
	"a step in doubt does not run":        {"stepattempt.go", "step.State == StepBegun && !w.settlesDoubt()", "false", "starts twice"},
	"the lease is checked after the save": {"stepattempt.go", "err = ended(a.leased)", "", "taken over"},
	"a failure is kept":                   {"stepper.go", "flaw = s.keepLastFailure()", "", "refunded order ships|do not finish"},
	"a key that was in doubt stays":       {"stepattempt.go", "StepOpen, !step.Doubted", "StepOpen, true", "happens twice: (charge|refund)"},
	"steps must bear a success out":       {"conclude.go", "effect != Happened && effect != Declined", "effect != Declined", "work succeeds"},
	"steps outlast their owner":           {"record.go", " && !hasEffect(r.Steps)", "", "starts twice|happens twice|waits for an operator|after an effect"},
	"a retry resumes":                     {"rules.go", "(w.settlesDoubt() || w.resumes(found))", "w.settlesDoubt()", "do not finish"},

	"no new step comes before an unmet one": {"stepper.go", "flaw = s.checkNew(w)", "", "starts twice|happens twice"},
	"a step that was in doubt is unmet":     {"step.go", `(s.State != StepOpen || s.Result != "")`, "s.State != StepOpen", "happens twice|after an effect"},
	"a forgotten step is not unmet":         {"step.go", ` && (s.State != StepOpen || s.Result != "")`, "", "do not finish"},
	"a known step is not new":               {"unmet.go", "(!known || step.Bypassed && step.State == StepOpen)", "(!known || step.State == StepOpen)", "do not finish"},
	"a bypassed step is new again":          {"stepper.go", "err = s.markBypassed()", "", "starts twice|happens twice"},
	"Formerly gives the stored name":        {"work.go", "w.Step.Formerly != nil", "false", "do not finish"},
	"Added runs ahead":                      {"unmet.go", "!w.Step.Added && ", "", "do not finish"},
	"Independent is tried again":            {"../../component/once/options.go", "Independent = true", "Independent = false", "do not finish"},
	"a kept failure has its chain":          {"stepattempt.go", "chainOf(ending.Err)", `""`, "do not finish"},
	"a rejection skips no step":             {"conclude.go", "case effect == Declined:", "case effect == Declined:\nreturn nil", "rejected after an effect"},
	"StartOver skips no step":               {"conclude.go", "s.refusal = s.checkAllMet()", "", "starts twice|happens twice|after an effect"},
	"an idle retry puts the record back":    {"conclude.go", "ending.Effect = Untried", "", "ousts a paused owner"},
	"a retry claims only to start a step":   {"begin.go", "w.resumes(previous) && previous.awaitsOperator()", "false", "waits for an operator"},

	"a lapse cancels what can be rerun": {"stepattempt.go", "a.ctx = a.leased", "", "not cancelled"},
	"a lapse cancels nothing else":      {"attempt.go", " && !errors.Is(cause, lease.ErrLapsed)", " && cause != lease.ErrSlow", "nobody could repeat|lapse between steps"},
	"a lease is regained between steps": {"stepper.go", "s.lease.Regain(ctx)", "error(nil)", "lapse between steps"},
}

var jobRules = map[string]mutation{
	"an open job never expires":                    {"job.go", `Interrupted, "", maxRetention, 0`, `Interrupted, "", JobRetention, 0`, "is lost|left standing"},
	"a dead owner's job is not vacant":             {"record.go", " && r.Job == nil && ", " && ", "is lost|do not finish"},
	"an entry stays until the job's end is stored": {"jobend.go", "!open && stored && ", "!open && ", "do not finish"},
	"a worker keeps an open job's entry":           {"worker.go", "_ = w.PutOff(w.jobs, due, delay)", "_ = delay\nw.Remove(due)", "do not finish"},
	"a late owner brings no job back":              {"jobend.go", "r.Owner = newOwner()", "", "happens twice|starts twice|was refused"},
	"an end is told once it is stored":             {"jobend.go", "case a.steps.endedJob:", "case false:", "both done and undone|follows the end"},

	"the decision is stored first":        {"jobrun.go", "failure = s.storeDecision(ctx, decision)", "", "done without an effect|both done and undone|do not finish"},
	"the decision is final":               {"jobrun.go", "case decision == nil && err == nil:", "case err == nil:", "both done and undone|done without an effect|left standing"},
	"no step starts after the decision":   {"stepper.go", "aborting && !s.active && s.hasMetAll()", "false", "cancelled after"},
	"no open step starts after it either": {"stepper.go", "aborting && wouldStand(w, step)", "false", "cancelled after"},
	"an added step is tried again":        {"jobrun.go", `step.Result != "" && !w.Step.Added`, `step.Result != ""`, "do not finish"},
	"doubt ends before the undos":         {"jobrun.go", "cmp.Or(failure, s.doubtBeforeUndoing())", "failure", "left standing|last first"},
	"a decline ends doubt":                {"jobrun.go", "mark != nil && s.settleDeclined(mark)", "false", "do not finish"},
	"no other failure ends doubt":         {"jobrun.go", " || !errors.Is(mark, s.declinedErr)", "", "left standing|last first"},
	"undos run last first":                {"jobrun.go", "slices.Backward(undos)", "undos", "last first"},
	"a failed undo is tried again":        {"jobrun.go", "err := undo(ctx); err != nil", "err := undo(ctx); false", "left standing|last first"},
	"an undo in doubt does not run":       {"../../component/once/undo.go", "c.work.ID, c.work.Step.Independent = name, true", "c.work.ID, c.work.Step.Independent, c.work.Reruns = name, true, true", "starts twice.*undo"},

	"aborted input stays aborted":          {"job.go", ", found.Job.abortOf(w.Fingerprint) != nil:", ":", "follows the end|both done and undone|do not finish"},
	"a step that stands keeps its key":     {"jobrun.go", "!s.leavesSome && ", "", "happens twice: ship|cancelled after"},
	"a done job is not cancelled":          {"job.go", "case job.Abort == nil && job.Ended:", "case false:", "both done and undone"},
	"a step that stands prevents a cancel": {"job.go", "step.Undo == Stands", "false", "cancelled after"},

	"a success needs the job done":             {"jobend.go", " && done && s.stopped == nil", " && (done || s.stopped == nil)", "done without an effect|both done and undone"},
	"a refusal withdraws no effect":            {"jobend.go", " && !hasEffect(r.Steps)", "", "left standing"},
	"a withdrawal is told once it is stored":   {"jobend.go", "case withdrawn:", "case withdrawn && false:", "was refused"},
	"a refused request gets new provider keys": {"jobend.go", "r.Provider.Round+1", "r.Provider.Round", "starts twice|without an effect|without its effect"},
}

func TestTheSchedulesFailWithoutEachRule(t *testing.T) {
	for test, rules := range map[string]map[string]mutation{"TestSchedules": stepRules, "TestJobSchedules": jobRules} {
		for rule, m := range rules {
			t.Run(test+"/"+rule, func(t *testing.T) { m.try(t, test) })
		}
	}
}

func (m mutation) try(t *testing.T, test string) {
	original, err := filepath.Abs("../" + m.file)
	require.NoError(t, err)
	source, err := os.ReadFile(original)
	require.NoError(t, err)
	require.Equal(t, 1, strings.Count(string(source), m.with))
	if !*mutate {
		t.Skip("skipped: this rebuilds the library for each rule; ask for it with -mutate")
	}
	t.Parallel()
	mutant, overlay := filepath.Join(t.TempDir(), filepath.Base(m.file)), filepath.Join(t.TempDir(), "overlay.json")
	replacement, _ := json.Marshal(map[string]any{"Replace": map[string]string{original: mutant}})
	require.NoError(t, os.WriteFile(mutant, []byte(strings.Replace(string(source), m.with, m.without, 1)), 0o600))
	require.NoError(t, os.WriteFile(overlay, replacement, 0o600))

	out, err := exec.Command("go", "test", "-vet=off", "-overlay", overlay, "-run", "^"+test, ".", "-schedules", "100000").CombinedOutput()
	require.Error(t, err)
	assert.Regexp(t, m.fails, string(out))
}
